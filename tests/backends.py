"""A store for tests, and jobs in any state without running one."""

import io
import shutil
from dataclasses import replace

import pytest
from sqlalchemy import delete, select

from fusewright.optimizer.options import parse_options
from fusewright.store import artifacts, blob_gc, keys, leases, submissions, uploads, workers
from fusewright.store.backends import open_backends
from fusewright.store.settings import PREFIX, Settings
from fusewright.store.tables import Base, Blob, Role, UploadKind, now
from tests.optimizer.reports import make_report

MODEL_BYTES = bytes(range(256)) * 40


PROFILE = workers.Profile("test-worker", "Test CPU", 2, 1000, ["cpu"], "0.1.0", now())


@pytest.fixture(scope="session")
def shared_backends(tmp_path_factory, new_deployment):
    opened = open_backends(settings_of(new_deployment(), tmp_path_factory.mktemp("data")))
    yield opened
    opened.close()


@pytest.fixture
def backends(shared_backends):
    """Emptied, which is several times faster than opening new ones."""
    with shared_backends.database.transaction() as session:
        for sha256 in session.scalars(select(Blob.sha256)):
            shared_backends.blobs.delete(sha256)
        for table in reversed(Base.metadata.sorted_tables):
            session.execute(delete(table))
    take_wake_ups(shared_backends)
    shutil.rmtree(shared_backends.settings.scratch_dir)
    shared_backends.settings.scratch_dir.mkdir()
    return shared_backends


def with_settings(backends, **changes):
    return replace(backends, settings=backends.settings.model_copy(update=changes))


def settings_of(variables, folder):
    urls = {k.removeprefix(PREFIX).lower(): v for k, v in variables.items() if k.endswith("_URL")}
    return embedded_settings(folder, **urls)


def embedded_settings(folder, **overrides):
    """Whatever URLs the developer's environment names, tests stay in their own folder."""
    urls = {"database_url": None, "broker_url": None, "blob_url": None}
    return Settings(data_dir=folder, **(urls | overrides))


def transact(backends, step, *args, **kwargs):
    with backends.database.transaction() as session:
        return step(session, *args, **kwargs)


def add_upload(backends, kind=UploadKind.MODEL, name="model.onnx", content=b"a model"):
    return transact(backends, uploads.add, kind, name, blob_gc.keep(backends, io.BytesIO(content)))


def queue_job(backends, options=None, plan=(None, None), key_id=None, **files):
    files = {"model": files.pop("model", None) or add_upload(backends), **files}
    submission = submissions.Submission(files, parse_options(options), *plan)
    sender = submissions.Sender(key_id)
    return transact(backends, submissions.admit, submission, sender, backends.settings)[0].id


def start_job(backends, job_id, seconds=30):
    return transact(backends, leases.claim, job_id, "test-worker", seconds)


def finish_job(backends, lease, folder, files=()):
    folder.mkdir(exist_ok=True)
    report = write_artifacts(folder)
    rows = artifacts.save(backends, lease.job_id, folder, files)
    return transact(backends, leases.succeed, lease, report, rows)


def write_artifacts(folder):
    report = make_report()
    (folder / "model.onnx").write_bytes(MODEL_BYTES)
    (folder / "report.json").write_text(report.model_dump_json())
    (folder / "report.html").write_text("<h1>Report</h1>")
    (folder / "run_model.py").write_text("print('run')")
    (folder / "not-an-artifact.txt").write_text("left over")
    return report


def take_wake_ups(backends, name="fusewright"):
    """The ids that wait in the broker, oldest first."""
    with backends.queue.celery.connection_for_read() as connection:
        queue = connection.SimpleQueue(name, no_ack=True)
        messages = iter(lambda: queue.queue.get(no_ack=True), None)
        return [message.payload[0][0] for message in messages]


def announce(backends, seconds=30, **changes):
    profile = replace(PROFILE, **changes)
    transact(backends, workers.announce, profile, seconds)
    return profile


def make_key(backends, role="submit", name="ci"):
    """The key's row, and the header that presents it."""
    key, secret = transact(backends, keys.create, name, Role(role))
    return key, {"Authorization": f"Bearer {secret}"}


def stored_blobs(backends):
    listing = backends.blobs._store.list("sha256").collect()
    return {each["path"].rpartition("/")[2] for each in listing}


def overwrite_blob(backends, sha256, content):
    backends.blobs._store.put(f"sha256/{sha256[:2]}/{sha256}", content)
