"""A real browser, for the pictures and the page."""

import pytest
from playwright.sync_api import sync_playwright

from tests.support.databases import find_program

QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=QUIET.split())
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Open markup as a file. The test fails if it raises an error or asks for anything else."""
    page, faults = browser.new_page(offline=True, permissions=["clipboard-read"]), []
    page.set_default_timeout(10_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def visit(markup, name="tree.html", at=""):
        (tmp_path / name).write_text(markup, encoding="utf-8")
        page.goto((tmp_path / name).as_uri() + at)
        return page

    yield visit
    page.close()
    assert not faults
