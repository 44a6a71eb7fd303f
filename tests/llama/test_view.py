"""The live page, in a real Chromium."""

import shutil

import pytest
from models import Shape, write_model
from playwright.sync_api import expect, sync_playwright
from serving import cached, prompt

NAME = "<img src=x onerror=document.title='broken'><b>model</b>"
DRAWN_COLUMNS = """() => {
    const canvas = document.getElementById("map");
    const row = canvas.getContext("2d").getImageData(32, 2, canvas.width - 32, 1).data;
    return row.filter((value, at) => at % 4 === 3 && value > 0).length;
}"""


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    model = write_model(folder / "model.gguf", Shape(experts=1024, top_k=10, width=64, expert_width=32))
    with cached(model, 4, "--alias", NAME, "--api-key", "secret", "--expert-cache-ssd", folder) as running:
        yield running


def contrast(*colours):
    def luminance(colour):
        channels = [int(number) / 255 for number in colour[4:-1].split(",")]
        return sum(weight * value**2.2 for weight, value in zip((0.2126, 0.7152, 0.0722), channels, strict=True))

    low, high = sorted(map(luminance, colours))
    return (high + 0.05) / (low + 0.05)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page(browser, server, scheme):
    origin = f"http://127.0.0.1:{server.port}"
    requests = []
    errors = []
    assert server.call("/expert-cache/map", headers={"Authorization": ""})[0] == 401
    page = browser.new_page(color_scheme=scheme)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(f"{origin}/expert-cache/view")
    for key, status in [("wrong", "That API key was refused."), (" secret ", "")]:
        page.fill("#key", key)
        page.click("button")
        expect(page.locator("#status")).to_have_text(status)
    expect(page.locator("#model")).to_have_text(NAME)
    expect(page.locator("#hits")).to_have_text("idle")
    before = page.inner_text("#read-total")

    server.headers = {"Authorization": "Bearer secret"}
    server.complete(prompt(200, scheme), 16)
    expect(page.locator("#read-total")).not_to_have_text(before)
    expect(page.locator("#legend")).to_contain_text(f"RAM: {server.stats()['l2']['resident']}SSD: ")
    assert page.evaluate(DRAWN_COLUMNS) == 1024
    page.hover("#map", position={"x": 32 + 1023, "y": 2})
    expect(page.locator("#pointed")).to_contain_text("Layer 0, expert 1023: ")

    def colour(selector, name):
        return page.eval_on_selector_all(selector, f"all => all.map(item => getComputedStyle(item).{name})")

    (background,) = colour("body", "backgroundColor")
    assert (contrast(background, "rgb(0,0,0)") < 2) == (scheme == "dark")
    assert all(
        contrast(background, ink) > 4.5 for ink in colour("dd, dt, li", "color") + colour("i", "backgroundColor")
    )
    assert page.title() == "Expert cache" and not page.query_selector("img, b") and not errors
    assert all(url.startswith(origin) for url in requests)
    page.close()
