"""Two API processes and two workers, and things that go wrong. Every job must end exactly once."""

import hashlib
import json
import os
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from standardwebhooks import Webhook

from fusewright.store.backends import open_backends
from testbed.processes import Cluster, is_alive, parent_of
from testbed.waiting import eventually
from tests.app.problems import assert_problem
from tests.backends import overwrite_blob, settings_of
from tests.receiver import SECRET, receiving
from tests.service.stand_in_jobs import (
    STAND_IN,
    assert_ends_once,
    child_of,
    log_of,
    look_up,
    submit,
)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, new_deployment):
    """All four start at once on an empty database, and so race to migrate it."""
    settings = {
        "FUSEWRIGHT_JOB_MEMORY_MB": "500",
        "FUSEWRIGHT_LOG_FORMAT": "json",
        "FUSEWRIGHT_WEBHOOK_HOSTS": "127.0.0.1",
        "FUSEWRIGHT_WEBHOOK_SECRET": SECRET,
    }
    variables = STAND_IN | settings | new_deployment()
    with Cluster(tmp_path_factory.mktemp("cluster"), **variables) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.heal()
    yield shared_cluster
    shared_cluster.heal()
    api = shared_cluster.services[0].api
    for each in (*shared_cluster.services, *shared_cluster.workers):
        print(each.output[-3000:])
    unfinished = api.get("/v1/jobs?status=queued&status=running").json()["items"]
    for job in unfinished:
        api.post(f"/v1/jobs/{job['id']}/cancel")
    assert unfinished == []
    eventually(lambda: not any((shared_cluster.folder / "fusewright-data/scratch").iterdir()))


@pytest.fixture
def api(cluster):
    return cluster.services[0].api


@pytest.fixture
def go_on(tmp_path):
    """The file that a job of the way "wait" waits for."""
    return tmp_path / "go-on"


def start_waiting_job(cluster, go_on):
    api = cluster.services[0].api
    job = submit(api, "wait", version=str(go_on))
    child = child_of(api, job)
    [worker] = [each for each in cluster.workers if each.process.pid == parent_of(child)]
    return job, child, worker


@contextmanager
def no_transaction_is_open(cluster):
    """A process that is frozen while it writes to SQLite would lock all others out."""
    with ExitStack() as stack:
        for file in cluster.folder.glob("fusewright-data/*.db"):
            stack.enter_context(closing(sqlite3.connect(file, 60))).execute("BEGIN IMMEDIATE")
        yield


def test_a_killed_workers_job_goes_to_the_other(cluster, api, go_on):
    job, child, worker = start_waiting_job(cluster, go_on)
    dead = look_up(api, job)["worker"]
    worker.stop(signal.SIGKILL)
    eventually(lambda: not is_alive(child))
    child_of(api, job, start=2)
    go_on.touch()
    assert assert_ends_once(api, job)["attempts"] == 2

    def statuses():
        return {each["id"]: each["status"] for each in api.get("/v1/workers").json()["items"]}

    eventually(lambda: statuses()[dead] == "offline")


def test_a_killed_child_is_started_again(cluster, api, go_on):
    job, child, _ = start_waiting_job(cluster, go_on)
    os.kill(child, signal.SIGKILL)
    child_of(api, job, start=2)
    go_on.touch()
    assert assert_ends_once(api, job)["attempts"] == 2
    assert "ended by signal 9" in log_of(api, job)


def test_a_paused_worker_that_wakes_up_without_its_lease_writes_nothing(cluster, api, go_on):
    job, child, worker = start_waiting_job(cluster, go_on)
    paused = look_up(api, job)["worker"]
    with no_transaction_is_open(cluster):
        worker.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED)
    try:
        child_of(api, job, start=2)
        go_on.touch()
        ended = assert_ends_once(api, job)
    finally:
        worker.process.send_signal(signal.SIGCONT)
    worker.announced(f'"Job dropped[^\n]*{job["id"]}')
    assert assert_ends_once(api, job) == ended
    assert ended["worker"] != paused
    assert not is_alive(child)


def test_a_worker_that_is_told_to_stop_hands_its_job_to_the_other(cluster, api, go_on):
    job, child, worker = start_waiting_job(cluster, go_on)
    stopped = look_up(api, job)["worker"]
    assert worker.stop(signal.SIGTERM) == 0
    assert not is_alive(child)
    assert stopped not in [each["id"] for each in api.get("/v1/workers").json()["items"]]
    go_on.touch()
    assert assert_ends_once(api, job)["attempts"] == 1
    assert "The worker is stopping" in log_of(api, job)


def test_a_job_is_cancelled_through_the_other_api(cluster, api, go_on):
    job, child, _ = start_waiting_job(cluster, go_on)
    assert cluster.services[1].api.post(f"/v1/jobs/{job['id']}/cancel").is_success
    eventually(lambda: not is_alive(child))
    assert_ends_once(api, job, "cancelled")


def test_an_api_that_is_killed_in_mid_upload_leaves_nothing_behind(cluster, api):
    doomed = cluster.services[1]
    accepted = submit(doomed.api)
    with socket.create_connection(("127.0.0.1", doomed.api.base_url.port)) as connection:
        connection.sendall(
            b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: cut\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 99999999\r\n\r\n"
            b'--b\r\nContent-Disposition: form-data; name="model"; filename="cut.onnx"\r\n\r\n'
        )
        # More than the sockets hold, so the server has begun to write it down.
        connection.sendall(bytes(32 << 20))
        doomed.stop(signal.SIGKILL)
    assert_ends_once(api, accepted)
    assert api.get("/v1/models?name=cut.onnx").json()["items"] == []
    files, headers = {"model": ("cut.onnx", b"whole")}, {"Idempotency-Key": "cut"}
    assert_ends_once(api, api.post("/v1/jobs", files=files, headers=headers).json())


def test_twin_requests_to_both_apis_make_one_job(cluster, api):
    def send(number):
        files, headers = {"model": ("twin.onnx", b"twin")}, {"Idempotency-Key": "twins"}
        return cluster.services[number % 2].api.post("/v1/jobs", files=files, headers=headers)

    with ThreadPoolExecutor(12) as pool:
        answers = [response.raise_for_status().json() for response in pool.map(send, range(12))]
    assert len({job["id"] for job in answers}) == 1
    assert len(api.get("/v1/jobs?q=twin").json()["items"]) == 1
    assert_ends_once(api, answers[0])


@pytest.mark.parametrize(
    ("way", "code", "attempts"), [("segfault", "crashed", 3), ("allocate", "out_of_memory", 1)]
)
def test_a_job_that_can_never_succeed_fails_after_a_few_tries(api, way, code, attempts):
    job = assert_ends_once(api, submit(api, way), "failed")
    assert (job["error"]["code"], job["attempts"]) == (code, attempts)
    assert f'fusewright_job_failures_total{{code="{code}"}} 1.0' in api.get("/metrics").text


def test_a_damaged_blob_fails_its_job_until_the_file_is_sent_again(cluster, api):
    model_id = api.post("/v1/models", files={"file": ("net.onnx", b"fragile")}).json()["id"]
    settings = settings_of(cluster.variables, cluster.folder / "fusewright-data")
    with closing(open_backends(settings)) as backends:
        overwrite_blob(backends, hashlib.sha256(b"fragile").hexdigest(), b"damaged")
    job = api.post("/v1/jobs", data={"model_id": model_id}).json()
    assert "fails its checksum" in assert_ends_once(api, job, "failed")["error"]["message"]
    assert_ends_once(api, submit(api, model=b"fragile"))


def test_a_webhook_is_sent_again_until_it_is_taken(cluster, api):
    with receiving() as receiver:
        receiver.answers = [503]
        job = submit(api, webhook=receiver.url)
        eventually(lambda: look_up(api, job)["webhook"]["status"] == "delivered")
    assert len(receiver.requests) == 2
    for _, headers, body in receiver.requests:
        assert Webhook(SECRET).verify(body, headers)["data"]["id"] == job["id"]
    assert not any(receiver.url in each.output for each in cluster.workers)


def test_every_line_of_the_logs_is_json_and_a_job_can_be_followed_through_them(cluster, api):
    job = assert_ends_once(api, submit(api))

    def events():
        outputs = (each.output for each in (*cluster.services, *cluster.workers))
        lines = [line for output in outputs for line in output.splitlines(keepends=True)]
        records = [json.loads(line) for line in lines if line[-1] == "\n" and " is at " not in line]
        return {record["event"] for record in records if record.get("job") == job["id"]}

    eventually(lambda: events() == {"Job queued", "Job started", "Job succeeded", "Request"})


@pytest.mark.production
def test_a_job_is_accepted_and_runs_while_redis_is_down(api, stack):
    with stack.redis.down():
        assert_problem(api.get("/readyz"), 503, "Unavailable: broker.")
        assert_ends_once(api, submit(api))
    assert api.get("/readyz").is_success
    assert_ends_once(api, submit(api))


@pytest.mark.production
def test_a_worker_stops_when_told_even_if_s3_is_frozen(cluster, api, stack, go_on):
    job, child, worker = start_waiting_job(cluster, go_on)
    stack.s3.process.send_signal(signal.SIGSTOP)
    try:
        go_on.touch()
        eventually(lambda: not is_alive(child))
        assert worker.stop() == 1
    finally:
        stack.s3.process.send_signal(signal.SIGCONT)
    assert_ends_once(api, job)


@pytest.mark.production
def test_jobs_whose_wake_ups_redis_forgot_still_run(cluster, api, stack):
    for worker in cluster.workers:
        worker.stop()
    jobs = [submit(api) for _ in range(3)]
    with stack.redis.down():
        pass
    cluster.heal()
    for job in jobs:
        assert_ends_once(api, job)


@pytest.mark.production
def test_a_job_that_ends_while_the_database_is_away_is_not_run_again(cluster, api, stack, go_on):
    job, child, worker = start_waiting_job(cluster, go_on)
    with api.stream("GET", f"/v1/jobs/{job['id']}/events") as stream:
        with stack.postgresql.down():
            go_on.touch()
            worker.announced(f'"The database is unavailable[^\n]*{job["id"]}')
            response = api.post("/v1/jobs", files={"model": b"m"})
            assert_problem(response, 503, "database is unavailable")
            assert response.headers["retry-after"]
            assert_problem(api.get("/readyz"), 503, "Unavailable: database.")
            assert "fusewright_database_up 0.0" in api.get("/metrics").text
        assert b'"status":"succeeded"' in stream.read()
    assert not is_alive(child)
    assert assert_ends_once(api, job)["attempts"] == 1


@pytest.mark.production
def test_a_job_that_ends_while_s3_is_away_is_not_run_again(cluster, api, stack, go_on):
    job, _, worker = start_waiting_job(cluster, go_on)
    with stack.s3.down():
        go_on.touch()
        worker.announced(f'"The blob store is unavailable[^\n]*{job["id"]}')
        assert_problem(api.post("/v1/jobs", files={"model": b"m"}), 503, "blob store")
        assert_problem(api.get("/readyz"), 503, "Unavailable: blob store.")
    assert assert_ends_once(api, job)["attempts"] == 1
