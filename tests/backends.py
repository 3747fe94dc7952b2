"""An embedded store for tests, and jobs in any state without running one."""

import io
import shutil
import time

import pytest
from sqlalchemy import delete

from optimizer.options import parse_options
from store import artifacts, jobs, leases, uploads
from store.backends import open_backends
from store.settings import Settings
from store.tables import Job, Upload, UploadKind
from tests.optimizer.reports import make_report

MODEL_BYTES = bytes(range(256)) * 40


@pytest.fixture(scope="session")
def shared_backends(tmp_path_factory):
    opened = open_backends(embedded_settings(tmp_path_factory.mktemp("data")))
    yield opened
    opened.close()


@pytest.fixture
def backends(shared_backends):
    """Emptied, which is several times faster than opening new ones."""
    with shared_backends.database.transaction() as session:
        session.execute(delete(Job))
        session.execute(delete(Upload))
    take_wake_ups(shared_backends)
    for folder in (shared_backends.settings.data_dir / name for name in ("blobs", "scratch")):
        shutil.rmtree(folder)
        folder.mkdir()
    return shared_backends


def embedded_settings(folder, **overrides):
    """Whatever URLs the developer's environment names, tests stay in their own folder."""
    urls = {"database_url": None, "broker_url": None, "blob_url": None}
    return Settings(data_dir=folder, **(urls | overrides))


def transact(backends, step, *args, **kwargs):
    with backends.database.transaction() as session:
        return step(session, *args, **kwargs)


def add_upload(backends, kind=UploadKind.MODEL, name="model.onnx", content=b"a model"):
    return transact(backends, uploads.add, kind, name, backends.blobs.put(io.BytesIO(content)))


def queue_job(backends, options=None, **files):
    model = files.pop("model", None) or add_upload(backends)
    submission = jobs.Submission(model, parse_options(options), **files)
    return transact(backends, jobs.create, submission).id


def start_job(backends, job_id, seconds=30):
    return transact(backends, leases.claim, job_id, "test-worker", seconds)


def finish_job(backends, lease, folder):
    folder.mkdir(exist_ok=True)
    report = write_artifacts(folder)
    rows = artifacts.save(backends.blobs, lease.job_id, folder)
    return transact(backends, leases.succeed, lease, report, rows)


def write_artifacts(folder):
    report = make_report()
    (folder / "model.onnx").write_bytes(MODEL_BYTES)
    (folder / "report.json").write_text(report.model_dump_json())
    (folder / "report.html").write_text("<h1>Report</h1>")
    (folder / "run_model.py").write_text("print('run')")
    (folder / "not-an-artifact.txt").write_text("left over")
    return report


def take_wake_ups(backends):
    """The ids that wait in the broker, oldest first."""
    with backends.queue.celery.connection_for_read() as connection:
        queue = connection.SimpleQueue("fusewright", no_ack=True)
        return [queue.get_nowait().payload[0][0] for _ in range(queue.qsize())]


def eventually(look, seconds=60):
    """The first true value that `look` gives. The limit only ends a test that hangs."""
    deadline = time.monotonic() + seconds
    while not (value := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
