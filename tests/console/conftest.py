import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from tests.console.browsing import opened

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="package")
def browser():
    """Chromium. It ends with this folder, since Playwright holds the thread's event loop while it runs."""
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium, args=FLAGS)) as it,
    ):
        yield it


@pytest.fixture
def page(browser, client):
    with opened(browser, client, permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page
