"""Headless Chromium, and pages in it."""

import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.access.conftest import pem  # noqa: F401
from tests.server.page.actions import CLIP

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
    f"--use-file-for-fake-audio-capture={CLIP}",
]
# Chromium logs each refused request, which is no fault of the page's.
REFUSALS = ("Failed to load resource", "WebSocket connection to")


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens an address. Whatever a test does, no script may fail or fetch from elsewhere."""
    origins, faults, urls = [], [], []

    def note(line):
        if line.type == "error" and not line.text.startswith(REFUSALS):
            faults.append(line.text)

    def visit(origin, **options):
        context = stack.enter_context(browser.new_context(ignore_https_errors=True, **options))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note)
        page.on("request", lambda request: urls.append(request.url))
        origins.append(origin)
        page.goto(origin)
        return page

    with ExitStack() as stack:
        yield visit
    assert faults == []
    assert all(url.removeprefix("blob:").startswith(tuple(origins)) for url in urls)


@pytest.fixture
def page(visit, torch_server):
    page = visit(f"http://{torch_server.http_address}/")
    expect(page.locator("#voice")).to_contain_text("slt")
    return page
