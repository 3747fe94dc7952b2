from prometheus_client.parser import text_string_to_metric_families

from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.process.progress import Stage
from fusewright.store import counters, jobs, leases
from tests.backends import announce, queue_job, start_job, transact


def scrape(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {
        (sample.name.removeprefix("fusewright_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_workers_are_listed_with_their_cpu_their_job_and_the_queue(api, backends):
    announce(backends, -1, id="dead")
    announce(backends, id="resting")
    announce(backends)
    running, _queued = queue_job(backends), queue_job(backends)
    start_job(backends, running)
    listed = api.get("/v1/workers").json()
    assert [(each["id"], each["status"], each["job_id"]) for each in listed["items"]] == [
        ("resting", "idle", None),
        ("test-worker", "busy", running),
        ("dead", "offline", None),
    ]
    assert all(each["cpu"] == "Test CPU" and each["heartbeat_at"] for each in listed["items"])
    assert [(each["target"], each["jobs"]) for each in listed["queue"]] == [("cpu", 1)]


def test_metrics_tell_the_queue_the_stages_and_the_failures_even_of_deleted_jobs(api, backends):
    assert scrape(api)["job_failures_total", "timeout"] == 0
    announce(backends)
    failed, running, *_ = (queue_job(backends) for _ in range(4))
    start_job(backends, running)
    transact(backends, leases.fail, start_job(backends, failed), ErrorCode.TIMEOUT, "late")
    transact(backends, jobs.delete, failed)
    for seconds in (0.5, 30):
        transact(backends, counters.add_stage_times, {Stage.FUSE: seconds})

    metrics = scrape(api)
    assert metrics["queue_depth", "cpu"] == 2
    assert metrics["queue_age_seconds", "cpu"] > 0
    assert metrics["jobs_running",] == metrics["workers_online",] == 1
    assert metrics["jobs_ended_total", "failed"] == metrics["job_failures_total", "timeout"] == 1
    buckets = [metrics["stage_seconds_bucket", le, "fuse"] for le in ("0.25", "1.0", "60.0")]
    assert buckets == [0, 1, 2]
    assert metrics["stage_seconds_sum", "fuse"] == 30.5


def test_requests_are_counted_by_route_and_never_by_what_a_client_made_up(api):
    api.get("/v1/jobs/made-up")
    api.request("MADE-UP", "/made-up")
    assert "made-up" not in api.get("/metrics").text.lower()
    assert scrape(api)["http_request_seconds_count", "GET", "/v1/jobs/{job_id}", "404"] >= 1
