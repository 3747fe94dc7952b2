from itertools import product

import pytest

from store import jobs, leases, submissions, workers
from tests.backends import announce, queue_job, transact


@pytest.mark.parametrize("online", [[], ["cpu"], ["cpu", "openvino"], ["openvino"]])
def test_a_job_is_claimed_by_those_whose_queue_is_woken_for_it(backends, online):
    announce(backends, targets=online)
    announce(backends, -1, id="dead", targets=["openvino", "tensorrt"])
    for target, real_hardware in product(["cpu", "openvino", "tensorrt"], [False, True]):
        job_id = queue_job(backends, {"target": target, "real_hardware": real_hardware})
        route = transact(backends, submissions.route_of, transact(backends, jobs.get, job_id))
        takers = []
        for mine in online:
            if lease := transact(backends, leases.claim_oldest, "worker", [mine], 30):
                takers.append(mine)
                transact(backends, leases.hand_back, lease)
        assert takers == [each for each in online if each == route]
        transact(backends, jobs.cancel, job_id)


def test_jobs_that_wait_for_hardware_do_not_keep_wake_ups_from_the_others(backends):
    announce(backends)
    for _ in range(20):
        queue_job(backends, {"target": "tensorrt", "real_hardware": True})
    plain, stood_in = queue_job(backends), queue_job(backends, {"target": "tensorrt"})
    assert transact(backends, leases.take_overdue, 0) == {plain: "cpu", stood_in: "cpu"}


def test_a_job_waits_a_while_for_a_worker_that_may_be_restarting(backends):
    gpu = announce(backends, id="gpu", targets=["tensorrt"])
    queue_job(backends, {"target": "tensorrt"})
    transact(backends, workers.withdraw, gpu.id)
    assert transact(backends, workers.every) == []
    assert transact(backends, leases.claim_oldest, "worker", ["cpu"], 30) is None
    announce(backends, -1, id="gpu", targets=["tensorrt"])
    assert transact(backends, leases.claim_oldest, "worker", ["cpu"], 30)
