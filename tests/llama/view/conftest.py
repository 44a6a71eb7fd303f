"""A real Chromium, for the tests of the live page."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import harness.server

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # ci/test installs Playwright's own where the system has no package.
        own = playwright.chromium.executable_path
        program = own if Path(own).exists() else shutil.which("chromium")
        if not program:
            pytest.skip("there is no chromium")
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    errors = []
    opened = browser.new_page(has_touch=True, viewport={"width": 1280, "height": 800})
    opened.on("pageerror", errors.append)
    yield opened
    opened.close()
    assert not errors


@pytest.fixture
def one_port(monkeypatch):
    """So that a second server takes the place of the first."""
    port = harness.server.free_port()
    monkeypatch.setattr(harness.server, "free_port", lambda: port)
