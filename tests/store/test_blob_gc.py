import io
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import update

from fusewright.store import blob_gc, jobs, retention, uploads
from fusewright.store.errors import CollectedError, ConflictError, SetupError
from fusewright.store.tables import Job, Upload, UploadKind, now
from tests.backends import (
    add_upload,
    finish_job,
    overwrite_blob,
    queue_job,
    start_job,
    stored_blobs,
    transact,
    with_settings,
)


@pytest.fixture
def hasty(backends):
    """Its blobs are due for review as soon as they are stored."""
    return with_settings(backends, blob_grace_s=0)


def finished_job(backends, folder, options=None, **files):
    job_id = queue_job(backends, options, **files)
    finish_job(backends, start_job(backends, job_id), folder)
    return job_id


def test_a_blob_goes_with_the_last_record_that_names_it(hasty, tmp_path):
    plan = blob_gc.keep(hasty, io.BytesIO(b"a plan")).sha256
    model = add_upload(hasty)
    first = finished_job(hasty, tmp_path, model=model, plan=(plan, "plan.json"))
    second = finished_job(hasty, tmp_path, model=model)
    everything = stored_blobs(hasty)
    assert blob_gc.collect(hasty) == 0

    transact(hasty, jobs.delete, first)
    assert blob_gc.collect(hasty) == 1
    assert stored_blobs(hasty) == everything - {plan}
    transact(hasty, jobs.delete, second)
    blob_gc.collect(hasty)
    assert stored_blobs(hasty) == {model.sha256}
    transact(hasty, uploads.delete, UploadKind.MODEL, model.id)
    blob_gc.collect(hasty)
    assert stored_blobs(hasty) == set()


def test_an_upload_under_way_keeps_a_blob_whose_old_record_is_deleted(backends, hasty):
    old = add_upload(hasty, content=b"same bytes")
    blob_gc.keep(backends, io.BytesIO(b"same bytes"))
    transact(backends, uploads.delete, UploadKind.MODEL, old.id)
    assert blob_gc.collect(backends) == 0
    assert stored_blobs(backends) == {old.sha256}


def test_an_upload_that_meets_the_collector_waits_and_writes_anew(backends, hasty, monkeypatch):
    sha256 = blob_gc.keep(hasty, io.BytesIO(b"orphan")).sha256
    delete, uploader = (
        backends.blobs.delete,
        threading.Thread(target=add_upload, args=[backends], kwargs={"content": b"orphan"}),
    )

    def delete_late(sha256):
        uploader.start()
        uploader.join(0.3)
        delete(sha256)

    with monkeypatch.context() as patch:
        patch.setattr(backends.blobs, "delete", delete_late)
        assert blob_gc.collect(backends) == 1
    uploader.join()
    assert b"".join(backends.blobs.read(sha256)) == b"orphan"


def test_no_record_names_a_blob_that_was_collected_first(hasty):
    sha256 = blob_gc.keep(hasty, io.BytesIO(b"slow")).sha256
    blob_gc.collect(hasty)
    with pytest.raises(CollectedError, match="FUSEWRIGHT_BLOB_GRACE_S"):
        transact(hasty, blob_gc.confirm, [sha256])


def test_several_collectors_delete_each_blob_once(hasty):
    for number in range(10):
        blob_gc.keep(hasty, io.BytesIO(bytes(number)))
    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(blob_gc.collect, [hasty] * 3)) == 10


def test_a_file_that_the_database_never_knew_is_left_alone(hasty):
    overwrite_blob(hasty, "f" * 64, b"of another deployment")
    blob_gc.collect(hasty)
    assert stored_blobs(hasty) == {"f" * 64}
    hasty.blobs.delete("f" * 64)


@pytest.mark.embedded
def test_what_a_killed_writer_left_is_removed(hasty):
    upload = add_upload(hasty)
    [blob] = hasty.settings.data_dir.glob(f"blobs/*/*/{upload.sha256}")
    blob.with_name(f"{blob.name}#1").write_bytes(b"half")
    blob_gc.collect(hasty)
    assert list(blob.parent.iterdir()) == [blob]


def grow_old(backends):
    def step(session):
        long_ago = now() - timedelta(days=31)
        session.execute(
            update(Job).where(Job.finished_at.is_not(None)).values(finished_at=long_ago)
        )
        session.execute(update(Upload).values(created_at=long_ago, resent_at=None))

    transact(backends, step)


def test_retention_deletes_what_is_old_and_unused(backends, tmp_path):
    backends = with_settings(backends, webhook_hosts=("127.0.0.1",))
    finished_job(backends, tmp_path, model=add_upload(backends, name="old.onnx"))
    add_upload(backends, name="resent.onnx")
    baseline = finished_job(backends, tmp_path)
    untold = finished_job(backends, tmp_path, {"webhook": "http://127.0.0.1/hook"})
    queued = queue_job(backends)
    grow_old(backends)
    recent = finished_job(backends, tmp_path, {"gate": {"baseline_job": baseline}})
    add_upload(backends, name="resent.onnx")

    assert retention.enforce(backends.database, days=30) == 2
    kept = transact(backends, jobs.search, jobs.JobQuery()).items
    assert {job.id for job in kept} == {baseline, untold, queued, recent}
    files = transact(backends, uploads.search, UploadKind.MODEL, uploads.UploadQuery()).items
    assert {file.name for file in files} == {"model.onnx", "resent.onnx"}


def test_a_baseline_cannot_be_deleted_from_under_a_job(backends, tmp_path):
    baseline = finished_job(backends, tmp_path)
    user = queue_job(backends, {"gate": {"baseline_job": baseline}})
    with pytest.raises(ConflictError, match=f"baseline of {user}"):
        transact(backends, jobs.delete, baseline)


def test_a_chain_of_baselines_does_not_keep_all_history(backends, tmp_path):
    chain = [finished_job(backends, tmp_path)]
    for number in range(3):
        if number == 2:
            grow_old(backends)
        chain.append(finished_job(backends, tmp_path, {"gate": {"baseline_job": chain[-1]}}))
    retention.enforce(backends.database, days=30)
    kept = transact(backends, jobs.search, jobs.JobQuery()).items
    assert {job.id for job in kept} == set(chain[2:])


def test_a_blob_that_cannot_be_deleted_does_not_keep_the_others(hasty, monkeypatch):
    stuck, *_ = (blob_gc.keep(hasty, io.BytesIO(bytes(size))).sha256 for size in range(4))
    delete = hasty.blobs.delete

    def refuse_one(sha256):
        if sha256 == stuck:
            raise PermissionError
        delete(sha256)

    with monkeypatch.context() as patch:
        patch.setattr(hasty.blobs, "delete", refuse_one)
        assert blob_gc.collect(hasty) == 3
    assert blob_gc.collect(hasty) == 1


def test_a_round_ends_when_the_store_goes_away_and_forgets_no_blob(hasty, monkeypatch):
    for size in range(3):
        blob_gc.keep(hasty, io.BytesIO(bytes(size)))
    delete = hasty.blobs.delete

    def delete_and_unmount(sha256):
        delete(sha256)
        patch.setattr(hasty.blobs, "has_marker", lambda _: False)
        patch.setattr(hasty.blobs, "delete", lambda _: None)

    with monkeypatch.context() as patch, pytest.raises(SetupError):
        patch.setattr(hasty.blobs, "delete", delete_and_unmount)
        blob_gc.collect(hasty)
    assert blob_gc.collect(hasty) == 2
    assert stored_blobs(hasty) == set()
