"""Chromium fixtures for the dashboard that tests/e2e/dashboard.rs starts and populates."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

LOGIN_URL = os.environ["DASHBOARD_LINK"]
ORIGIN = LOGIN_URL.split("/?")[0]
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def browser():
    candidate_paths = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    path = next(filter(None, candidate_paths), None)
    assert path, "Chromium is not on the PATH: run tests/install-browser"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def open_authenticated_page(browser, **options):
    """Yields a page, then asserts that it had no errors, dialogs or cross-origin requests."""
    context = browser.new_context(base_url=ORIGIN, **options)
    context.set_default_timeout(TIMEOUT_MS)
    page, errors = context.new_page(), []

    def reject_request(route):
        errors.append(route.request.url)
        route.abort()

    context.route(lambda url: not url.startswith(ORIGIN + "/"), reject_request)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.goto(LOGIN_URL)
    yield page
    context.close()
    assert errors == []


@pytest.fixture
def page(browser):
    yield from open_authenticated_page(browser, permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def no_script_page(browser):
    yield from open_authenticated_page(browser, java_script_enabled=False)


@pytest.fixture
def mobile_page(browser):
    yield from open_authenticated_page(browser, viewport={"width": 375, "height": 700})
