import errno
import io
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from fusewright.store import blob_gc, counters, events, jobs, leases
from fusewright.store.blobs import Blobs
from fusewright.store.errors import CollectedError, SetupError
from fusewright.store.tables import UploadKind
from fusewright.worker.runner import JobRunner
from testbed.processes import is_alive
from testbed.waiting import eventually
from tests.backends import (
    PROFILE,
    add_upload,
    finish_job,
    overwrite_blob,
    queue_job,
    start_job,
    transact,
    with_settings,
)
from tests.stand_in import COMMAND


def runner_for(backends, **settings):
    return JobRunner(with_settings(backends, **settings), PROFILE, threading.Event(), COMMAND)


def run(backends, job_id, **settings):
    runner_for(backends, **settings).run_next()
    assert list(backends.settings.scratch_dir.iterdir()) == []
    return transact(backends, jobs.get, job_id), transact(backends, events.log_of, job_id)


@contextmanager
def hanging_job(backends, **settings):
    """On leaving, the runner must return by itself and leave nothing behind."""
    job_id = queue_job(backends, {"name": "hang with a helper"})
    runner = runner_for(backends, **settings)

    def pids():
        found = re.findall(r"(?:helper|child) (\d+)", transact(backends, events.log_of, job_id))
        return len(found) == 2 and found

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner.run_next)
        try:
            started = eventually(pids)
            assert all(map(is_alive, started))
            yield job_id, runner
            running.result(60)
        finally:
            runner.stopping.set()
    eventually(lambda: not any(map(is_alive, started)))
    assert list(backends.settings.scratch_dir.iterdir()) == []


def test_the_child_gets_the_files_and_options_and_no_credentials(backends, monkeypatch):
    for name in ("FUSEWRIGHT_DATABASE_URL", "AWS_SECRET_ACCESS_KEY", "SOME_NEW_TOKEN"):
        monkeypatch.setenv(name, "secret-value")
    job_id = queue_job(
        backends,
        {"precision": "int8"},
        model=add_upload(backends, name="my:net.tar.gz", content=b"m"),
        calibration=add_upload(backends, UploadKind.DATASET, "samples.npz", b"c"),
        evaluation=add_upload(backends, UploadKind.DATASET, "samples.npz", b"e"),
        plan=(blob_gc.keep(backends, io.BytesIO(b"p")).sha256, "my plan.json"),
    )
    job, log = run(backends, job_id)

    assert (job.status, job.progress, job.gate_passed) == ("succeeded", 1, True)
    assert [a.name for a in job.artifacts] == ["model.onnx", "report.json", "bundle.zip"]
    seen = json.loads(b"".join(backends.blobs.read(job.artifacts[0].sha256)))
    assert seen["files"] == {
        "model": ["my_net.tar.gz", "m"],
        "calibration": ["samples.npz", "c"],
        "evaluation": ["samples.npz", "e"],
        "plan": ["my plan.json", "p"],
    }
    assert seen["options"] == {"precision": "int8"}
    assert 0 < seen["deadline_s"] < backends.settings.job_timeout_s
    assert "secret-value" not in seen["environment"].values()
    assert seen["environment"]["TMPDIR"].startswith(str(backends.settings.scratch_dir))
    assert transact(backends, counters.every)["stage_seconds", "fuse"] > 0
    assert "Read my_net.tar.gz\n" in log
    assert "printed by a library\n" in log

    assert run(backends, job_id)[1] == log, "a second wake-up does nothing"


def test_the_child_gets_a_baselines_models_but_not_its_library_nor_the_webhook(backends, tmp_path):
    (tmp_path / "libfusewright_ops.so").write_bytes(b"a library")
    parts = ["part.fused.onnx", "part.onnx", "part.onnx.data"]
    for name in ("model.native.onnx", *parts):
        (tmp_path / name).write_bytes(b"a model")
    baseline = queue_job(backends)
    finish_job(backends, start_job(backends, baseline), tmp_path, parts)
    gate = {"gate": {"baseline_job": baseline}}
    allowing = with_settings(backends, webhook_hosts=("127.0.0.1",))
    job, _ = run(backends, queue_job(allowing, gate | {"webhook": "http://127.0.0.1/secret"}))
    seen = json.loads(b"".join(backends.blobs.read(job.artifacts[0].sha256)))
    assert seen["baseline"] == ["model.native.onnx", "model.onnx", *parts[1:]]
    assert seen["options"] == gate


def test_the_oldest_queued_job_goes_first(backends):
    job_ids = [queue_job(backends) for _ in range(3)]
    transact(backends, jobs.cancel, job_ids[0])
    run(backends, job_ids[0])
    statuses = [transact(backends, jobs.status_of, job_id) for job_id in job_ids]
    assert statuses == ["cancelled", "succeeded", "queued"]


def test_a_stopping_worker_starts_no_job(backends):
    job_id, runner = queue_job(backends), runner_for(backends)
    runner.stopping.set()
    assert not runner.run_next()
    assert "Started" not in transact(backends, events.log_of, job_id)


@pytest.mark.parametrize(
    ("way", "code", "message", "logged"),
    [
        ("refuse", "invalid_model", "^model.onnx is not an ONNX model", "invalid_model"),
        ("refuse at length", "invalid_model", "^The node is called x", "invalid_model"),
        ("give up", "internal", "^No model passed its checks", "Traceback"),
        ("raise", "internal", "KeyError: 'missing'", "Traceback"),
        ("segfault", "crashed", r"signal 11 \(Segmentation fault", "stand_in.py"),
        ("be killed", "crashed", "signal 9.*short of memory", "crashed"),
        ("exit", "crashed", "status 0 and no result", "crashed"),
        ("allocate", "out_of_memory", "500 MB", "MemoryError"),
        ("hold memory", "out_of_memory", "500 MB", "out_of_memory"),
        ("hold memory in a helper", "out_of_memory", "500 MB", "out_of_memory"),
        ("fail to allocate", "out_of_memory", "500 MB", "Failed to allocate"),
        ("abort for memory", "out_of_memory", "500 MB", "bad_alloc"),
        ("forget the report", "internal", "FileNotFoundError", "internal"),
    ],
)
def test_a_failure_gets_its_code(backends, way, code, message, logged):
    job, log = run(backends, queue_job(backends, {"name": way}), job_memory_mb=500, max_attempts=1)
    assert (job.status, job.error_code, job.artifacts) == ("failed", code, [])
    assert re.search(message, job.error_message)
    assert logged in log
    assert str(backends.settings.data_dir) not in log


def test_memory_that_is_only_reserved_or_mapped_does_not_count(backends):
    job, log = run(backends, queue_job(backends, {"name": "reserve memory"}), job_memory_mb=150)
    assert job.status == "succeeded", log


@pytest.mark.parametrize("way", ["forge lines", "refuse by name"])
def test_a_name_cannot_forge_a_line_of_the_log(backends, way):
    job, log = run(backends, queue_job(backends, {"name": way}))
    messages = [event.message or "" for event in transact(backends, events.since, job.id)]
    assert "y\\nFORGED\\rFORGED\\x85" in log
    assert all(each.isprintable() and not each.startswith("FORGED") for each in messages)
    assert job.error_message.isprintable()


def test_a_line_break_that_an_earlier_release_stored_is_spelled_out(backends):
    job_id = queue_job(backends)
    transact(backends, leases.fail, start_job(backends, job_id), "internal", "y\nFORGED")
    assert transact(backends, events.log_of, job_id).endswith("y\\nFORGED\n")


def test_a_job_fails_at_the_deadline(backends):
    job, _ = run(backends, queue_job(backends, {"name": "hang"}), job_timeout_s=0.3)
    assert (job.status, job.error_code) == ("failed", "timeout")


def test_a_flood_of_output_keeps_its_start_and_its_end(backends):
    job, log = run(backends, queue_job(backends, {"name": "flood"}))
    assert job.status == "succeeded"
    assert "line 0\n" in log
    assert "(2951 lines left out)\n" in log
    assert "line 4999\n" in log
    assert "line 3000" not in log


def test_progress_shows_while_it_runs_and_cancel_ends_every_process(backends):
    with hanging_job(backends) as (job_id, _):
        eventually(lambda: transact(backends, jobs.get, job_id).progress == 0.25)
        assert transact(backends, jobs.get, job_id).stage == "fuse"
        transact(backends, jobs.cancel, job_id)
    assert transact(backends, jobs.status_of, job_id) == "cancelled"


def test_the_lease_is_renewed_until_the_worker_stops_and_hands_the_job_back(backends):
    with hanging_job(backends, lease_s=1) as (job_id, runner):
        first = transact(backends, jobs.get, job_id).lease_expires_at
        eventually(lambda: transact(backends, jobs.get, job_id).lease_expires_at > first)
        runner.stopping.set()
    job = transact(backends, jobs.get, job_id)
    assert (job.status, job.stage, job.progress, job.attempts) == ("queued", None, 0, 0)


def test_a_worker_whose_job_went_to_another_lets_go(backends):
    def take_over(session, job_id):
        leases.hand_back(session, leases.Lease(job_id, fence=1))
        return leases.claim(session, job_id, "another", 30)

    with hanging_job(backends) as (job_id, _):
        lease = transact(backends, take_over, job_id)
    assert transact(backends, leases.held) == {lease}


def test_a_damaged_input_fails_the_job(backends):
    job_id = queue_job(backends)
    overwrite_blob(backends, transact(backends, jobs.get, job_id).model.sha256, b"damaged")
    job, _ = run(backends, job_id)
    assert job.error_code == "internal"
    assert "fails its checksum" in job.error_message


def test_a_full_disk_is_named(backends, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(backends.blobs, "download", refuse)
    job, _ = run(backends, queue_job(backends))
    assert "disk is full" in job.error_message


def test_a_result_that_cannot_be_recorded_fails_the_job_with_the_cause(backends, monkeypatch):
    def refuse(*_):
        raise CollectedError("Raise the grace.")

    job_id = queue_job(backends)
    monkeypatch.setattr(blob_gc, "confirm", refuse)
    job, _ = run(backends, job_id)
    assert (job.status, job.error_message, job.attempts) == ("failed", "Raise the grace.", 1)


def test_a_worker_with_the_wrong_blob_store_takes_no_job(backends):
    backends.check_blobs()
    job_id = queue_job(backends)
    with pytest.raises(SetupError, match="FUSEWRIGHT_BLOB_URL"):
        runner_for(replace(backends, blobs=Blobs("memory:///"))).run_next()
    assert transact(backends, jobs.get, job_id).attempts == 0
