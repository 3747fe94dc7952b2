"""Why a queued job waits, and that nobody is woken who cannot hear it."""

from datetime import timedelta

import pytest
from sqlalchemy import update

from fusewright.store import workers
from fusewright.store.tables import Job, Worker, now
from fusewright.worker.sweeper import sweep
from tests.backends import announce, queue_job, start_job, take_wake_ups, transact

MODEL = {"model": ("net.onnx", b"a model")}


def reason(api, job_id):
    [listed] = (each for each in api.get("/v1/jobs").json()["items"] if each["id"] == job_id)
    assert api.get(f"/v1/jobs/{job_id}").json() == listed
    return listed["waiting_reason"]


def change(backends, table, **values):
    transact(backends, lambda session: session.execute(update(table).values(values)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "arm64", "real_hardware": True}, "No worker with real arm64 hardware"),
        ({"runtime_version": "1.23"}, "`fusewright runtimes install 1.23`"),
    ],
)
def test_a_job_names_what_no_worker_has(api, backends, options, words):
    announce(backends)
    job_id = queue_job(backends, options)
    assert words in reason(api, job_id) and words in api.get(f"/v1/jobs/{job_id}/logs").text
    announce(backends, targets=["cpu", "arm64", "onnxruntime-1.23"])
    assert reason(api, job_id) is None


def test_a_job_says_at_once_that_its_worker_has_gone(api, backends):
    cpu, arm = announce(backends), announce(backends, id="arm", targets=["arm64"])
    plain, for_arm = queue_job(backends), queue_job(backends, {"target": "arm64"})
    transact(backends, workers.withdraw, arm.id)
    assert reason(api, plain) is None
    assert "The worker for arm64 has just gone" in reason(api, for_arm)
    change(backends, Worker, heartbeat_at=now() - timedelta(seconds=40))
    assert "stopped answering" in reason(api, plain)
    transact(backends, workers.withdraw, cpu.id)
    assert reason(api, plain) == reason(api, for_arm)
    assert "No worker is online" in reason(api, plain)


def test_wake_ups_are_sent_only_to_a_worker_that_can_read_them(api, backends):
    transact(backends, workers.withdraw, announce(backends).id)
    first, second = (api.post("/v1/jobs", files=MODEL).json() for _ in range(2))
    assert "No worker is online" in first["waiting_reason"]
    sweep(backends)
    assert take_wake_ups(backends) == []

    announce(backends)
    sweep(backends)
    assert take_wake_ups(backends) == [first["id"], second["id"]]

    start_job(backends, first["id"])
    change(backends, Job, woken_at=now() - timedelta(hours=1))
    sweep(backends)
    assert take_wake_ups(backends) == []
