import threading

import pytest
from fastapi.testclient import TestClient

from app.main import create_app
from tests.backends import backends, finish_job, queue_job, shared_backends, start_job

__all__ = ["backends", "shared_backends"]


@pytest.fixture(scope="session")
def application():
    """Built once, since that takes far longer than a test."""
    return create_app(None, threading.Event())


@pytest.fixture
def api(application, backends):
    application.state.backends = backends
    application.state.stopping.clear()
    with TestClient(application, base_url="http://localhost:8000") as client:
        yield client


@pytest.fixture
def finished(backends, tmp_path):
    """The path of a job that succeeded."""
    job_id = queue_job(backends)
    finish_job(backends, start_job(backends, job_id), tmp_path / "out")
    return f"/v1/jobs/{job_id}"
