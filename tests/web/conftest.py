import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from app.main import create_app
from app.server import Server, listen, url_of
from testbed.waiting import eventually
from tests.app.conftest import api, application
from tests.backends import backends, shared_backends
from tests.conftest import lacking
from tests.web.browsing import PATIENCE_MS, Visit

__all__ = ["api", "application", "backends", "shared_backends"]

_NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, no other test can start an event loop."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        lacking("There is no `chromium` on PATH.")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_NO_BACKGROUND_TRAFFIC)


@pytest.fixture(scope="module")
def site(shared_backends):
    """The URL of an API without workers, whose jobs a test moves along by hand."""
    stopping = threading.Event()
    server = Server(create_app(shared_backends, stopping, on_loopback=True), stopping)
    with listen("127.0.0.1", 0) as listener:
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        eventually(lambda: server.started)
        yield url
        stopping.set()
        server.should_exit = True
        thread.join()


@pytest.fixture
def visit(browser, site, backends):
    with Visit(browser, site) as visit:
        yield visit


@pytest.fixture
def page(visit):
    return visit.page
