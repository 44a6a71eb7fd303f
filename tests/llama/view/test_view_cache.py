"""What the live page shows of the cache."""

import re
import signal

import pytest
from live_page import NO_ANSWER, visit
from models import Shape, write_model
from playwright.sync_api import expect
from serving import cached, prompt

NAME = "<img src=x onerror=document.title='broken'><b>model</b>"
DRAWN_COLUMNS = """() => {
    const canvas = document.getElementById("map");
    const row = canvas.getContext("2d").getImageData(32, 2, canvas.width - 32, 1).data;
    return row.filter((value, at) => at % 4 === 3 && value > 0).length;
}"""


def contrast(*colours):
    def luminance(colour):
        channels = [int(number) / 255 for number in colour[4:-1].split(",")]
        return sum(weight * value**2.2 for weight, value in zip((0.2126, 0.7152, 0.0722), channels, strict=True))

    low, high = sorted(map(luminance, colours))
    return (high + 0.05) / (low + 0.05)


def test_a_wide_map_in_both_schemes(page, tmp_path):
    def colours(selector, name):
        return page.eval_on_selector_all(selector, f"all => all.map(item => getComputedStyle(item).{name})")

    page.set_viewport_size({"width": 2200, "height": 1000})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    model = write_model(tmp_path / "model.gguf", Shape(experts=1024, top_k=10, width=64, expert_width=32))
    with cached(model, 4, "--alias", NAME, "--expert-cache-ssd", tmp_path) as server:
        visit(page, server)
        expect(page.locator("#model")).to_have_text(NAME)
        server.complete(prompt(200), 16)
        resident = server.stats()["l2"]["resident"]
        expect(page.locator("#legend")).to_contain_text(re.compile(f"{resident} experts in RAM.* in the SSD tier"))
        assert page.evaluate(DRAWN_COLUMNS) == 1024
        page.hover("#map", position={"x": 32 + 1023.5, "y": 2})
        expect(page.locator("#pointed")).to_contain_text("Layer 0, expert 1023: ")
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            (background,) = colours("body", "backgroundColor")
            assert (contrast(background, "rgb(0,0,0)") < 2) == (scheme == "dark")
            inks = colours("dd, dt, li", "color") + colours("i", "backgroundColor")
            assert all(contrast(background, ink) > 4.5 for ink in inks)
    assert page.title() == "Expert cache" and not page.query_selector("img, b")
    assert all(url.startswith(f"http://127.0.0.1:{server.port}") for url in requests)


def test_the_verdict_the_curve_and_the_last_answer(page, tiny):
    with cached(tiny, 3) as server:
        visit(page, server)
        expect(page.locator("#size")).to_have_text(
            "The arena, which is the cache's RAM, is 3.0 MiB. The experts are 9.6 MiB"
        )
        expect(page.locator("#verdict")).to_contain_text("too early")
        expect(page.locator("#hits")).to_have_text("idle")
        assert page.get_attribute("#hits-line", "d") == "" and "0 to 100%" in page.inner_text("#hits-scale")
        server.complete(prompt(3), 64)
        expect(page.locator("#hits-when")).to_have_text("in the last answer")
        stats = server.stats()
        hit_rate = stats["l2"]["hits"] / (stats["l2"]["hits"] + stats["l2"]["misses"])
        assert page.inner_text("#hits") == f"{hit_rate:.1%}"
        expect(page.locator("#verdict")).to_have_text(re.compile(r"More memory would help.* would save \d+%"))
        expect(page.locator("#sizes")).to_contain_text(re.compile(r"\(now\).*\(\+25%\).*\(\+100%\)"))
        assert page.get_attribute("#curve-line", "d").count("L") == len(stats["outlook"]["curve"]) - 1


@pytest.mark.parametrize("second_prompt", [prompt(40, seed=1), prompt(40)], ids=["new", "repeated"])
def test_the_last_answer_is_only_that_even_if_the_page_opens_later(page, tiny, second_prompt):
    with cached(tiny, 3, "--no-expert-cache-prefetch") as server:
        server.complete(prompt(40), 16, cache_prompt=True)
        before = server.stats()
        server.complete(second_prompt, 24, cache_prompt=True)
        after = server.stats()
        hits, misses = (after["l2"][name] - before["l2"][name] for name in ("hits", "misses"))
        read = after["source"]["bytes_read"] - before["source"]["bytes_read"]
        assert [after["last_answer"][name] for name in ("hits", "misses", "bytes_read")] == [hits, misses, read]
        visit(page, server)
        expect(page.locator("#hits-when")).to_have_text("in the last answer")
        expect(page.locator("#hits")).to_have_text(f"{hits / (hits + misses):.1%}")


@pytest.mark.full
def test_a_hung_server_has_no_rates_and_a_new_one_starts_afresh(page, tiny, one_port):
    with cached(tiny, 2, "--alias", "old") as server:
        visit(page, server)
        expect(page.locator("#hits")).to_have_text("idle")
        server.complete(prompt(40), 16)
        expect(page.locator("#hits")).to_contain_text("%")
        server.process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#status")).to_have_text(NO_ANSWER)
            expect(page.locator("#hits-when")).to_have_text("not known")
            expect(page.locator("#live")).to_have_css("opacity", "0.35")
            expect(page.locator("#status")).to_be_in_viewport(ratio=1)
        finally:
            server.process.send_signal(signal.SIGCONT)
    with cached(tiny, 2, "--alias", "new"):
        expect(page.locator("#model")).to_have_text("new")
        expect(page.locator("#read")).to_have_text("idle")
        expect(page.locator("#live")).to_have_css("opacity", "1")
        assert page.get_attribute("#hits-line", "d") == ""


def test_cells_by_mouse_touch_and_keyboard_after_a_warm_start(page, tiny, tmp_path):
    kept = {"EXPERT_ARENA_CACHE": str(tmp_path)}
    with cached(tiny, 3, env=kept) as server:
        server.complete(prompt(3), 200)
    with cached(tiny, 3, env=kept) as server:
        visit(page, server)
        expect(page.locator("#legend")).to_contain_text(re.compile("experts in RAM.*read from disk"))
        assert not any(any(layer["uses"]) for layer in server.ok("/expert-cache/map")["layers"])
        page.tap("#map", position={"x": 34, "y": 2})
        expect(page.locator("#pointed")).to_have_text(re.compile("Layer 0, expert 0: .*; uses: 0"))
        for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowDown"):
            page.press("#map", key)
        expect(page.locator("#pointed")).to_contain_text("Layer 2, expert 1: ")
        page.hover("#map")
        expect(page.locator("#explanation")).to_contain_text("Each row is a layer")
