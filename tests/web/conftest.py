import threading

import pytest

from fusewright.app.main import create_app
from fusewright.app.server import Server, listen, url_of
from testbed.waiting import eventually
from tests.app.conftest import api, application
from tests.backends import backends, shared_backends
from tests.web.browsing import Visit, browser

__all__ = ["api", "application", "backends", "browser", "shared_backends"]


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
