"""The page of a server with a key, in headless Chromium."""

from playwright.sync_api import expect

from tests.server.access.keys import KEY
from tests.server.test_page import browser, press, speak  # noqa: F401


def test_the_page_asks_for_the_key_and_speaks_over_tls(browser, locked):  # noqa: F811
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(str(locked.http.base_url))
        page.get_by_label("API key").fill("wrong")
        press(page, "Use key")
        expect(page.get_by_role("alert")).to_contain_text("not valid")
        page.get_by_label("API key").fill(KEY)
        press(page, "Use key")
        expect(page.locator("#voice")).to_contain_text("slt")
        expect(page.get_by_label("API key")).to_be_hidden()
        speak(page, "Yes.")
        expect(page.get_by_role("status")).to_contain_text("Done.")
