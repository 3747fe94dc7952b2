"""Two real workers that announce different targets."""

from testbed.processes import Cluster
from testbed.waiting import eventually
from tests.service.stand_in_jobs import STAND_IN, assert_ends_once, log_of, look_up, submit


def test_a_job_goes_to_a_worker_with_its_target_or_to_a_stand_in_or_waits(tmp_path, new_deployment):
    with Cluster(tmp_path, apis=1, workers=0, **STAND_IN, **new_deployment()) as cluster:
        api = cluster.services[0].api

        def online():
            return {
                each["targets"][0]: each["id"] for each in api.get("/v1/workers").json()["items"]
            }

        def worker_for(target):
            return assert_ends_once(api, submit(api, target=target))["worker"]

        for targets in ("cpu", "openvino"):
            cluster.add_worker(FUSEWRIGHT_WORKER_TARGETS=targets)
        waiting = submit(api, target="arm64", real_hardware=True)
        workers = eventually(lambda: len(found := online()) == 2 and found)

        assert worker_for("openvino") == workers["openvino"]
        assert worker_for("cpu") == worker_for("arm64") == workers["cpu"]
        assert look_up(api, waiting)["status"] == "queued"
        assert "No worker with real arm64 hardware is online" in log_of(api, waiting)

        cluster.add_worker(FUSEWRIGHT_WORKER_TARGETS="arm64")
        assert assert_ends_once(api, waiting)["worker"] == online()["arm64"]
        cluster.workers[1].stop()
        assert worker_for("openvino") == workers["cpu"]
