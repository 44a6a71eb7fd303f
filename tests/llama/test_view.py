"""The live page, in a real Chromium."""

import re
import shutil
import signal

import pytest
from models import Shape, write_model
from places import GRANITE, HOST
from playwright.sync_api import expect, sync_playwright
from serving import Server, cached, prompt

import harness.server

NAME = "<img src=x onerror=document.title='broken'><b>model</b>"
KEY = "it\u2019s-secret"
NO_ANSWER = "The server is not answering."
DRAWN_COLUMNS = """() => {
    const canvas = document.getElementById("map");
    const row = canvas.getContext("2d").getImageData(32, 2, canvas.width - 32, 1).data;
    return row.filter((value, at) => at % 4 === 3 && value > 0).length;
}"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    errors = []
    opened = browser.new_page(has_touch=True, viewport={"width": 1600, "height": 1000})
    opened.on("pageerror", errors.append)
    yield opened
    opened.close()
    assert not errors


@pytest.fixture
def one_port(monkeypatch):
    """So that a second server takes the place of the first."""
    port = harness.server.free_port()
    monkeypatch.setattr(harness.server, "free_port", lambda: port)


def visit(page, server, path="/expert-cache/view"):
    return page.goto(f"http://127.0.0.1:{server.port}{path}")


def give_key(page, key):
    page.fill("#key", key)
    page.press("#key", "Enter")


def contrast(*colours):
    def luminance(colour):
        channels = [int(number) / 255 for number in colour[4:-1].split(",")]
        return sum(weight * value**2.2 for weight, value in zip((0.2126, 0.7152, 0.0722), channels, strict=True))

    low, high = sorted(map(luminance, colours))
    return (high + 0.05) / (low + 0.05)


def test_a_wide_map_in_both_schemes(page, tmp_path):
    def colours(selector, name):
        return page.eval_on_selector_all(selector, f"all => all.map(item => getComputedStyle(item).{name})")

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


def test_the_key_outlasts_a_reload_and_a_server_that_was_down(page, tiny, one_port):
    with cached(tiny, 2, "--api-key", KEY) as server:
        assert server.call("/expert-cache/map")[0] == 401
        visit(page, server, "/")
        expect(page.locator("#status")).to_have_text("This server needs its API key.")
        give_key(page, "\u201cwrong\u201d")
        expect(page.locator("#status")).to_have_text("That API key was refused.")
    give_key(page, f" {KEY} ")
    expect(page.locator("#status")).to_have_text(NO_ANSWER)
    with cached(tiny, 2, "--api-key", KEY):
        expect(page.locator("#live")).to_be_visible()
        page.reload()
        expect(page.locator("#live")).to_be_visible()


def test_the_verdict_the_curve_and_the_last_answer(page, tiny):
    with cached(tiny, 3) as server:
        visit(page, server)
        expect(page.locator("#size")).to_have_text("The arena is 3.0 MiB, and the experts are 9.6 MiB")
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
        finally:
            server.process.send_signal(signal.SIGCONT)
    with cached(tiny, 2, "--alias", "new"):
        expect(page.locator("#model")).to_have_text("new")
        expect(page.locator("#read")).to_have_text("idle")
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


def test_every_way_to_the_page(page, tiny):
    server = cached(tiny, 2, "--api-prefix", "/llm")
    server.is_ready = lambda: "model loaded" in server.log
    with server:
        for path in ("/llm/", "/llm/expert-cache/", "/llm/expert-cache/view/"):
            visit(page, server, path)
            assert page.url.endswith("/llm/expert-cache/view")
            expect(page.locator("#live")).to_be_visible()


@pytest.mark.parametrize("flags", [["--expert-cache", "--no-ui"], []])
def test_the_root_is_left_alone_without_the_cache_or_a_ui(tiny, flags):
    with Server(HOST, tiny, *flags) as server:
        assert server.call("/")[0] == 404


def test_multi_model_serving_lists_its_models(page, tiny, tmp_path):
    for name in ("one", "t&o"):
        shutil.copyfile(tiny, tmp_path / f"{name}.gguf")
    with Server(HOST, None, "--models-dir", tmp_path, "--expert-cache", "-n", 4) as router:
        visit(page, router, "/")
        expect(page.locator("#status")).to_have_text("Choose a model.")
        page.click("text=t&o")
        expect(page.locator("#status")).to_contain_text("not loaded")
        router.complete(prompt(3), model="t&o")
        expect(page.locator("#live")).to_be_visible()
        expect(page.locator("#models li")).to_have_text(["one (unloaded)", "t&o (loaded)"])
        visit(page, router, "/expert-cache/view/?model=one")
        expect(page.locator("#model")).to_have_text("one")


def test_chat(page):
    def ask(question):
        page.fill("#message", question)
        page.press("#message", "Enter")

    with cached(GRANITE, 700, "--temp", 0, "-c", 512) as server:
        visit(page, server, "/")
        ask("What is the capital of <b>France</b>? One word.")
        expect(page.locator("#messages .note").last).to_contain_text("a second")
        assert "Paris" in page.inner_text(".assistant") and not page.query_selector("b")
        with page.expect_request("**/chat/completions") as asked:
            ask("Write a long story about it.")
        assert [message["role"] for message in asked.value.post_data_json["messages"]] == ["user", "assistant", "user"]
        expect(page.locator(".assistant").last).not_to_be_empty()
        page.click("#stop")
        expect(page.locator("#messages .note").last).to_have_text("Stopped.")
        page.click("#forget")
        ask("word " * 600)
        expect(page.locator("#messages")).to_contain_text("exceeds the available context")
        expect(page.locator("#message")).to_have_value(("word " * 600).strip())
