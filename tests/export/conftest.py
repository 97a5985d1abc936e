"""A real browser and real databases, each of which is started once for all the tests here."""

import pytest
from playwright.sync_api import sync_playwright

from tests.support import databases

QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
WINDOW = {"width": 1280, "height": 720}


# Playwright keeps an event loop running in this thread, so it must not outlast these tests.
@pytest.fixture(scope="package")
def tab():
    """One tab serves every test, since a new one costs Chromium more than most tests do."""
    with sync_playwright() as playwright:
        program = databases.find_program("chromium")
        browser = playwright.chromium.launch(executable_path=program, args=QUIET.split())
        page = browser.new_page(offline=True, permissions=["clipboard-read"], viewport=WINDOW)
        page.set_default_timeout(10_000)
        yield page
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    """Open markup as a file. The test fails if it raises an error or asks for anything else."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def visit(markup, name="tree.html", at=""):
        (tmp_path / name).write_text(markup, encoding="utf-8")
        tab.goto((tmp_path / name).as_uri() + at)
        return tab

    yield visit
    tab.emulate_media(media="screen", color_scheme="light")
    if tab.viewport_size != WINDOW:
        tab.set_viewport_size(WINDOW)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


@pytest.fixture(scope="package")
def in_postgres():
    with databases.postgres_server() as run:
        yield run


@pytest.fixture(scope="package")
def in_mariadb():
    with databases.mariadb_server() as run:
        yield run


@pytest.fixture
def database(request, dialect):
    """The test's `dialect`, and the function that runs its SQL on a frame."""
    if server := {"postgres": "in_postgres", "mysql": "in_mariadb"}.get(dialect):
        return dialect, request.getfixturevalue(server)
    return dialect, getattr(databases, f"in_{dialect}")
