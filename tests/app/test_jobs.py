import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from fusewright.optimizer.errors import ErrorCode
from fusewright.store import leases
from fusewright.store.tables import Job, UploadKind, now
from testbed.waiting import eventually
from tests.app.problems import assert_problem
from tests.backends import add_upload, finish_job, queue_job, start_job, transact
from tests.optimizer.reports import make_report

MODEL = {"model": b"a model"}


def listed(api, **query):
    return [job["id"] for job in api.get("/v1/jobs", params=query).json()["items"]]


def events_in(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    blocks = response.text.strip().split("\n\n")
    fields = [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]
    return [(event["id"], json.loads(event["data"])["status"]) for event in fields]


def test_a_finished_job_shows_its_result(api, finished):
    job, report = api.get(finished).json(), make_report().model_dump(mode="json")
    assert (job["status"], job["progress"], job["error"]) == ("succeeded", 1, None)
    assert (job["summary"], job["gate"]) == (report["summary"], report["gate"])
    assert job["created_at"] < job["started_at"] < job["finished_at"]
    assert job["created_at"].endswith("Z")
    log = api.get(f"{finished}/logs")
    assert log.headers["content-type"].startswith("text/plain")
    assert log.text.endswith(f"succeeded {report['verdict']}\n")


def test_a_failed_job_shows_its_error(api, backends):
    lease = start_job(backends, queue_job(backends))
    transact(backends, leases.fail, lease, ErrorCode.TIMEOUT, "Too slow.")
    job = api.get(f"/v1/jobs/{lease.job_id}").json()
    assert (job["status"], job["error"]) == ("failed", {"code": "timeout", "message": "Too slow."})


def test_waiting_ends_with_the_job(api, backends, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        posted = pool.submit(api.post, "/v1/jobs?wait=600", files=MODEL)
        [job_id] = eventually(lambda: listed(api))
        stream = pool.submit(api.get, f"/v1/jobs/{job_id}/events")
        finish_job(backends, start_job(backends, job_id), tmp_path)
    assert (posted.result().status_code, posted.result().json()["status"]) == (200, "succeeded")
    history = events_in(stream.result())
    assert [status for _, status in history] == ["queued", "running", "succeeded"]
    resumed = api.get(f"/v1/jobs/{job_id}/events", headers={"Last-Event-ID": history[0][0]})
    assert events_in(resumed) == history[1:]


def test_waiting_ends_when_the_time_is_up_or_the_server_stops(api):
    response = api.post("/v1/jobs?wait=0.05", files=MODEL)
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    api.app.state.stopping.set()
    path = response.headers["location"]
    assert api.get(f"{path}?wait=600").json()["status"] == "queued"
    assert len(events_in(api.get(f"{path}/events"))) == 1


@pytest.mark.parametrize("same_instant", [False, True])
def test_pages_hold_each_job_once_while_jobs_come_and_go(api, backends, same_instant):
    job_ids = [queue_job(backends) for _ in range(5)]
    if same_instant:
        transact(backends, lambda session: session.execute(update(Job).values(created_at=now())))
        job_ids.sort()
    pages = [api.get("/v1/jobs?limit=2").json()]
    queue_job(backends)
    api.delete(f"/v1/jobs/{job_ids[-2]}")
    while pages[-1]["next"]:
        pages.append(api.get("/v1/jobs", params={"limit": 2, "cursor": pages[-1]["next"]}).json())
    assert [job["id"] for page in pages for job in page["items"]] == job_ids[::-1]


def test_filters(api, backends):
    old = queue_job(backends, {"name": "net", "version": 1, "tags": ["ci", "main"]})
    between = now()
    model = add_upload(backends, content=b"another")
    new = queue_job(backends, {"name": "net", "tags": ["ci"]}, model=model)
    other = queue_job(backends)
    start_job(backends, new)
    assert listed(api, name="net") == listed(api, tag="ci") == [new, old]
    assert listed(api, version="1") == listed(api, tag=["ci", "main"]) == [old]
    assert listed(api, status="running") == listed(api, model_id=model.id) == [new]
    assert listed(api, status=["running", "queued"]) == [other, new, old]
    assert listed(api, created_after=between.isoformat()) == [other, new]
    assert listed(api, created_before=between.isoformat(), status="queued") == [old]
    assert listed(api, created_before="2001-01-01") == []


@pytest.mark.parametrize(
    ("path", "detail"),
    [
        ("?state=failed", "Unknown query parameter 'state'"),
        ("?status=done", "'queued', 'running'"),
        ("?limit=0", "'limit'"),
        ("?cursor=%C3%A9", "cursor is not one of ours"),
        ("?created_after=0001-01-01T00:00:00%2B05:00", "year"),
        ("/any?wait=nan", "'wait'"),
    ],
)
def test_a_wrong_query_is_refused(api, path, detail):
    assert_problem(api.get(f"/v1/jobs{path}"), 422, detail)


def test_every_route_knows_a_missing_job(api):
    routes = [("GET", end) for end in ("", "/events", "/logs", "/report", "/artifacts/model.onnx")]
    for method, end in [*routes, ("POST", "/cancel"), ("POST", "/retry"), ("DELETE", "")]:
        assert_problem(api.request(method, f"/v1/jobs/none{end}"), 404, "No job has the id 'none'")


def test_a_running_job_is_cancelled_before_it_is_retried_or_deleted(api, backends):
    samples = add_upload(backends, UploadKind.DATASET)
    job_id = queue_job(backends, {"threads": 2}, calibration=samples)
    start_job(backends, job_id)
    path = f"/v1/jobs/{job_id}"
    assert_problem(api.delete(path), 409, "Cancel it first")
    assert_problem(api.post(f"{path}/retry"), 409, "still running")
    cancelled = api.post(f"{path}/cancel").json()
    assert cancelled["status"] == "cancelled"
    assert api.post(f"{path}/cancel").json() == cancelled

    response = api.post(f"{path}/retry")
    retry = response.json()
    assert (response.status_code, retry["status"], retry["retry_of"]) == (202, "queued", job_id)
    assert all(retry[key] == cancelled[key] for key in ("options", "model_id", "calibration_id"))
    assert api.delete(path).status_code == 204
    assert listed(api) == [retry["id"]]


def test_a_finished_job_cannot_be_cancelled(api, finished):
    assert_problem(api.post(f"{finished}/cancel"), 409, "already succeeded")
    assert api.get(finished).json()["status"] == "succeeded"


@pytest.mark.parametrize("time", ["2026", "0.5", "yesterday"])
def test_a_date_filter_takes_no_bare_number(api, time):
    assert_problem(api.get(f"/v1/jobs?created_after={time}"), 422, "write it as 2026-01-15")


def test_jobs_are_found_by_part_of_a_name_with_no_character_special(api, backends):
    resnet, percent = (queue_job(backends, {"name": name}) for name in ("ResNet-50", "top 5%"))
    for text, found in (("net-5", [resnet]), ("%", [percent]), (resnet[:12], [resnet]), ("_", [])):
        assert listed(api, q=text) == found


def test_a_users_words_are_not_taken_for_a_full_disk(api):
    assert_problem(api.get("/v1/jobs/No space left on device"), 404, "No job")


def test_the_start_of_an_id_is_answered_with_the_whole(api, backends):
    job_id = queue_job(backends)
    assert_problem(api.get(f"/v1/jobs/{job_id[:8]}"), 404, f"Use {job_id}.")
