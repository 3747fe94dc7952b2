"""`fusewright serve` on the data folder that each release left."""

import hashlib
import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from fusewright import Client
from fusewright.store.queue import RUN_JOB, queue_of
from fusewright.store.tables import ANY_CPU
from testbed.processes import Command, Service
from tests.releases.differences import lost

PAGES = ["/", "/history", "/keys", "/models", "/datasets", "/new", "/new/comparison", "/workers"]


@pytest.fixture(scope="module")
def stored(release):
    return json.loads((release / "service.json").read_text())


def unpack(release, folder):
    with tarfile.open(release / "data.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "data"


@pytest.fixture(scope="module")
def folder(release, tmp_path_factory):
    return unpack(release, tmp_path_factory.mktemp("release")).parent


@pytest.fixture(scope="module")
def api(folder, stored):
    with Service(folder, "--data-dir", "data", "--workers", "0") as service:
        service.api.headers["Authorization"] = f"Bearer {stored['key']}"
        yield service.api


def test_every_answer_is_as_it_was(api, stored):
    for route, then in stored["answers"].items():
        assert lost(then, api.get(route).json(), route) == []
    for role, then in stored["logs"].items():
        assert api.get(f"/v1/jobs/{stored['jobs'][role]}/logs").text == then
    assert {job["id"] for job in api.get("/v1/jobs").json()["items"]} == {*stored["jobs"].values()}
    assert len(api.get("/v1/jobs?tag=stored&name=tiny").json()["items"]) == 1


def test_every_artifact_has_its_bytes(api, stored):
    listed = [each for job in stored["answers"].values() for each in job.get("artifacts", ())]
    assert {"model.onnx", "report.html", "bundle.zip"} <= {each["name"] for each in listed}
    for each in listed:
        assert hashlib.sha256(api.get(each["url"]).content).hexdigest() == each["sha256"]


def test_the_dashboard_shows_every_job(api, stored):
    jobs = stored["jobs"]
    for page in PAGES:
        assert api.get(page).status_code == 200, page
    for id in jobs.values():
        assert id in api.get("/").text
        assert api.get(f"/jobs/{id}").status_code == 200
    for role in ("optimized", "compared"):
        sqnr_db = api.get(f"/v1/jobs/{jobs[role]}/report").json()["summary"]["sqnr_db"]
        assert f"{sqnr_db:.1f}" in api.get(f"/jobs/{jobs[role]}").text
    assert jobs["optimized"] in api.get("/history?name=tiny").text


def test_the_client_follows_and_downloads_a_stored_job(api, stored, tmp_path):
    id = stored["jobs"]["optimized"]
    with Client(str(api.base_url), stored["key"]) as client:
        assert list(client.events(id))[-1].status == "succeeded"
        assert client.finish(id, tmp_path).summary.sqnr_db == client.report(id).summary.sqnr_db
    assert (tmp_path / "model.onnx").is_file()


def test_a_key_is_still_asked_for(api):
    assert api.get("/v1/jobs", headers={"Authorization": "Bearer other"}).status_code == 401


def test_a_repeated_submission_finds_its_job(api, stored, release):
    files = {"model": ("model.onnx", (release / "inputs/model.onnx").read_bytes())}
    again = api.post("/v1/jobs", files=files, headers={"Idempotency-Key": "cancelled"})
    assert again.json().get("id") == stored["jobs"]["cancelled"], again.text


def test_metrics_keep_their_names(api, stored):
    today = api.get("/metrics").text
    assert [each for each in stored["metrics"] if f"# TYPE {each}\n" not in today] == []


def test_a_wake_up_that_was_sent_before_the_upgrade_is_understood(release, tmp_path):
    query = "SELECT name, payload FROM kombu_message JOIN kombu_queue q ON q.id = queue_id"
    with closing(sqlite3.connect(unpack(release, tmp_path) / "broker.db")) as broker:
        sent = {(to, json.loads(text)["headers"]["task"]) for to, text in broker.execute(query)}
    assert sent == {(queue_of(ANY_CPU), RUN_JOB)}


def test_the_queued_job_runs_against_its_stored_baseline(api, stored, folder):
    """Last, since it changes the folder."""
    with Command(folder, "worker", "--data-dir", "data"):
        job = api.get(f"/v1/jobs/{stored['jobs']['queued']}?wait=280").json()
    assert job["status"] == "succeeded", job["error"]
    assert "max_regression_pct" in {check["name"] for check in job["gate"]["checks"]}
    assert api.get(f"/compare?a={stored['jobs']['optimized']}&b={job['id']}").status_code == 200
