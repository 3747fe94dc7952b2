from datetime import timedelta

import pytest
from sqlalchemy import update

from fusewright.store import jobs, leases, workers
from fusewright.store.roster import Roster
from fusewright.store.tables import Worker, now
from tests.backends import announce, queue_job, transact


def claim(backends, target):
    return transact(backends, leases.claim_oldest, "worker", [target], 30)


def fall_silent(backends, *worker_ids):
    past = dict.fromkeys(["online_until", "awaited_until"], now() - timedelta(minutes=1))
    silence = update(Worker).where(Worker.id.in_(worker_ids)).values(past)
    transact(backends, lambda session: session.execute(silence))


@pytest.mark.parametrize(
    ("online", "target", "real_hardware", "route"),
    [
        (["cpu"], "cpu", True, "cpu"),
        (["cpu"], "openvino", False, "cpu"),
        (["cpu"], "openvino", True, None),
        (["cpu", "openvino"], "cpu", False, "cpu"),
        (["cpu", "openvino"], "openvino", False, "openvino"),
        (["cpu", "openvino"], "openvino", True, "openvino"),
        (["openvino"], "cpu", False, "cpu"),
        (["openvino"], "tensorrt", False, "cpu"),
        (["openvino"], "tensorrt", True, None),
    ],
)
def test_a_job_is_claimed_by_those_whose_queue_is_woken_for_it(
    backends, online, target, real_hardware, route
):
    announce(backends, targets=online)
    announce(backends, -1, id="dead", targets=["openvino", "tensorrt"])
    job_id = queue_job(backends, {"target": target, "real_hardware": real_hardware})
    assert transact(backends, Roster.read).route(transact(backends, jobs.get, job_id)) == route
    takers = []
    for mine in online:
        if lease := claim(backends, mine):
            takers.append(mine)
            transact(backends, leases.hand_back, lease)
    assert takers == [each for each in online if each == route]


def test_jobs_that_wait_for_hardware_do_not_keep_wake_ups_from_the_others(backends):
    announce(backends)
    for _ in range(20):
        queue_job(backends, {"target": "tensorrt", "real_hardware": True})
    plain, stood_in = queue_job(backends), queue_job(backends, {"target": "tensorrt"})
    assert transact(backends, leases.take_overdue, 0) == {plain: "cpu", stood_in: "cpu"}


def test_a_job_waits_a_while_for_a_worker_that_may_be_restarting(backends):
    cpu, gpu = announce(backends), announce(backends, id="gpu", targets=["tensorrt"])
    queue_job(backends, {"target": "tensorrt"})
    transact(backends, workers.withdraw, gpu.id)
    assert [seen.id for seen in transact(backends, workers.every)] == [cpu.id]
    assert claim(backends, "cpu") is None
    fall_silent(backends, gpu.id)
    announce(backends)
    assert claim(backends, "cpu")


def test_the_first_worker_back_from_an_outage_does_not_stand_in_for_the_others(backends):
    cpu, gpu = announce(backends), announce(backends, id="gpu", targets=["tensorrt"])
    queue_job(backends, {"target": "tensorrt"})
    fall_silent(backends, cpu.id, gpu.id)
    assert claim(backends, "cpu") is None
    announce(backends)
    assert claim(backends, "cpu") is None
    assert claim(backends, "tensorrt")


def test_a_job_is_behind_only_those_that_its_workers_take(backends):
    announce(backends, targets=["cpu", "openvino"])
    announce(backends, id="gpu", targets=["tensorrt"])
    absent = {"target": "arm64", "real_hardware": True}
    queued = [
        absent,
        {"target": "tensorrt"},
        {"target": "openvino"},
        {"target": "arm64"},
        {},
        absent,
    ]
    rows = [transact(backends, jobs.get, queue_job(backends, options)) for options in queued]
    assert [transact(backends, jobs.queued_before, row) for row in rows] == [0, 0, 0, 1, 2, 2]


def test_a_job_for_a_release_of_the_runtime_waits_for_a_worker_that_offers_it(backends):
    announce(backends)
    job_id = queue_job(backends, {"runtime_version": "1.23"})
    assert claim(backends, "cpu") is None

    announce(backends, id="older", targets=["cpu", "onnxruntime-1.23"])
    listed = {each.id: each for each in transact(backends, workers.every)}
    assert (listed["older"].targets, listed["older"].runtime_versions) == (["cpu"], ["1.23"])
    assert claim(backends, "onnxruntime-1.23").job_id == job_id
