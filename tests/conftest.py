"""The stack that the service's tests run on. `make test-production` picks the second."""

import gc
import os
import signal

import pytest

from testbed.servers import MissingServerError, running_stack

STACKS = ("embedded", "production")


def pytest_sessionstart():
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--stack", choices=STACKS, default="embedded")


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("browser")
    [other] = set(STACKS) - {config.getoption("stack")}
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]


def pytest_collection_finish():
    # A job collects garbage several times, and would walk through all modules and tests each time.
    gc.freeze()


def lacking(reason):
    """A user may lack a server or a browser. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def stack(request):
    """Running PostgreSQL, Redis and S3 servers, or None for the embedded default."""
    if request.config.getoption("stack") == "embedded":
        yield None
        return
    try:
        with running_stack() as servers, pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in servers.s3.variables.items():
                patch.setenv(name, value)
            yield servers
    except MissingServerError as error:
        lacking(str(error))


@pytest.fixture(scope="session")
def new_deployment(stack):
    """Gives the environment of a service with no data yet."""
    return stack.new_deployment if stack else dict
