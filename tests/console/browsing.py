"""What the tests of the console do in a browser."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect

NARROW = {"width": 360, "height": 740}
expect.set_options(timeout=25_000)


@contextmanager
def opened(browser, client, **options):
    """A page that must fetch nothing from elsewhere, break no policy, throw nothing and meet no 500."""
    origin, faults = str(client.base_url), []
    with browser.new_context(base_url=origin, **options) as context:
        context.set_default_timeout(25_000)
        page = context.new_page()
        page.on("request", lambda sent: re.match(r"http://127\.0\.0\.1:|data:", sent.url) or faults.append(sent.url))
        page.on("response", lambda got: got.status >= 500 and faults.append(got.url))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
    assert faults == []


def press(page, name):
    """Click a button or a link, and wait for the page that it leads to."""
    # On its way, a form may put its token in the address of its own page, which also counts as a navigation.
    with page.expect_navigation(url=lambda url: not re.search(r"[?&]once=\w+$", url)):
        page.get_by_role("button", name=name, exact=True).or_(page.get_by_role("link", name=name, exact=True)).click()


def run(command, folder=None, **variables):
    environment = os.environ | variables | {"no_proxy": "*"}
    done = subprocess.run(["sh", "-c", command], cwd=folder, env=environment, capture_output=True, check=True)
    return json.loads(done.stdout) if done.stdout else None


def copied(page):
    page.get_by_role("button", name="Copy").first.click()
    # The button says so too, but only for a moment.
    expect(page.locator("[data-announcer]")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def see_diagram(page):
    diagram = page.get_by_role("img", name="Reliability diagram").first
    expect(diagram).to_have_js_property("complete", True)
    assert diagram.evaluate("image => image.naturalWidth") > 0


def saved(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def expect_no_overflow(page):
    """Through a locator, which outlasts a page that refreshes itself."""
    expect(page.locator("html")).to_have_js_property("scrollWidth", NARROW["width"])
