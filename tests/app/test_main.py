import json
import re

import pytest
from fastapi.testclient import TestClient
from sqlalchemy.exc import OperationalError

from fusewright.app.submission import COMPARISON_FIELDS, JOB_FIELDS
from fusewright.optimizer.options import Options
from fusewright.store import jobs
from tests.app.problems import assert_problem


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_names_and_the_services_own_pages_are_served(api, host):
    response = api.get("/healthz", headers={"Host": host, "Origin": f"http://{host}"})
    assert response.json() == {"status": "ok"}


@pytest.mark.parametrize("host", ["example.test", "localhost.example.test", "localhost:1@x", ""])
def test_other_hosts_are_refused(api, host):
    assert_problem(api.get("/v1/jobs", headers={"Host": host}), 403, "Use localhost")


@pytest.mark.parametrize("origin", ["https://example.test", "http://localhost:3000", "null"])
def test_a_page_of_another_origin_cannot_submit(api, origin):
    response = api.post("/v1/jobs", files={"model": b"m"}, headers={"Origin": origin})
    assert_problem(response, 403, "another origin")
    assert api.get("/v1/jobs").json()["items"] == []


def test_unknown_paths_and_methods_get_problems(api):
    assert_problem(api.get("/v1/job"), 404, "nothing at /v1/job")
    response = api.put("/v1/jobs")
    assert_problem(response, 405, "does not take PUT")
    assert response.headers["allow"] == "GET, POST"


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (RuntimeError("secret"), 500, "internal"),
        (OperationalError("SELECT", None, Exception("secret")), 503, None),
    ],
)
def test_a_fault_gets_a_problem_that_gives_nothing_away(api, monkeypatch, error, status, code):
    def fail(*_):
        raise error

    monkeypatch.setattr(jobs, "search", fail)
    client = TestClient(api.app, base_url=str(api.base_url), raise_server_exceptions=False)
    response = client.get("/v1/jobs")
    assert_problem(response, status, "", code)
    assert "secret" not in response.text


def test_readiness_names_what_is_down(api, backends, monkeypatch):
    assert api.get("/readyz").json() == {"status": "ok"}
    monkeypatch.setattr(backends.blobs, "check", lambda: 1 / 0)
    assert_problem(api.get("/readyz"), 503, "Unavailable: blob store.")
    assert api.get("/healthz").status_code == 200


def test_the_root_is_the_job_list(api):
    assert "<h1>Jobs</h1>" in api.get("/").text


def test_the_docs_load_nothing_from_elsewhere(api):
    page = api.get("/docs")
    links = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert links and all(link.startswith("/") and api.head(link).is_success for link in links)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_spec_types_forms_options_and_problems(api):
    spec = api.get("/openapi.json").json()
    schemas = spec["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(spec))) == set(schemas)
    assert set(schemas["Options"]["properties"]) == set(Options.model_fields)
    for path, fields in (("/v1/jobs", JOB_FIELDS), ("/v1/comparisons", COMPARISON_FIELDS)):
        form = spec["paths"][path]["post"]["requestBody"]["content"]["multipart/form-data"]
        assert set(form["schema"]["properties"]) == set(fields)
    assert "JobEvent" in json.dumps(spec["paths"]["/v1/jobs/{job_id}/events"])
    for operations in spec["paths"].values():
        for operation in operations.values():
            for status, response in operation["responses"].items():
                if status[0] not in "23":
                    assert list(response["content"]) == ["application/problem+json"]
