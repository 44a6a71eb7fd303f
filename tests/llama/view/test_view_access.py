"""Reaching the live page: its addresses, the API key, and the list of models."""

import shutil

import pytest
from live_page import NO_ANSWER, visit
from places import HOST
from playwright.sync_api import expect
from serving import Server, cached, prompt

KEY = "it\u2019s-secret"


def give_key(page, key):
    page.fill("#key", key)
    page.press("#key", "Enter")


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


def test_a_key_can_be_given_and_a_message_typed_without_the_mouse(page, tiny):
    with cached(tiny, 2, "--api-key", "secret") as server:
        visit(page, server)
        for key, status in (("wrong", "This server needs its API key."), ("secret", "That API key was refused.")):
            expect(page.locator("#status")).to_have_text(status)
            expect(page.locator("#key")).to_be_focused()
            page.keyboard.type(key + "\n")
        expect(page.locator("#message")).to_be_focused()


def test_every_way_to_the_page(page, tiny):
    server = cached(tiny, 2, "--api-prefix", "/llm")
    server.is_ready = lambda: "model loaded" in server.log
    with server:
        for path in ("/llm", "/llm/", "/llm/expert-cache/", "/llm/expert-cache/view/"):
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
