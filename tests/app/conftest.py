import threading

import pytest
from fastapi.testclient import TestClient

from fusewright.app.main import create_app
from fusewright.app.rate_limit import RateLimit
from tests.backends import backends, finish_job, queue_job, shared_backends, start_job

__all__ = ["backends", "shared_backends"]


@pytest.fixture(scope="session")
def application(shared_backends):
    """Built once, since that takes far longer than a test."""
    return create_app(shared_backends, threading.Event(), on_loopback=True)


@pytest.fixture
def api(application, backends):
    application.state.backends = backends
    application.state.on_loopback = True
    application.state.rate_limit = RateLimit(backends.settings)
    application.state.stopping.clear()
    with TestClient(application, base_url="http://localhost:8000") as client:
        yield client


@pytest.fixture
def finished(backends, tmp_path):
    """The path of a job that succeeded."""
    job_id = queue_job(backends)
    finish_job(backends, start_job(backends, job_id), tmp_path / "out")
    return f"/v1/jobs/{job_id}"
