"""What holds for all pages."""

import re

import pytest
from fastapi.testclient import TestClient
from sqlalchemy.exc import OperationalError

from fusewright.optimizer.reporting.render.page import stylesheet
from fusewright.store import jobs
from fusewright.store.tables import UploadKind
from tests.app.problems import assert_problem
from tests.backends import add_upload, announce, make_key, queue_job
from tests.web.scenes import failed, report_on, running, succeeded, text_of


def test_a_page_may_load_only_this_servers_files(api):
    page = api.get("/new")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "*" not in policy
    files = set(re.findall(r'"(/assets/[^"]+)"', page.text))
    assert len(files) == 4
    assert all("immutable" in api.get(file).headers["cache-control"] for file in files)
    assert api.get("/assets/older/main.js").headers["cache-control"] == "no-store"
    assert api.get("/assets/older/site.py").status_code == 404


def test_the_dashboards_classes_do_not_style_an_embedded_result(api):
    ours = api.get("/assets/any/dashboard.css").text.replace(stylesheet(), "")
    unscoped = set(re.findall(r"(?:^ *|, )\.([a-z][\w-]*)(?=[^{}\n]* \{)", ours, re.M))
    theirs = set(re.findall(r"\.([a-z][\w-]*)", stylesheet()))
    assert {"box", "btn", "rows"} <= unscoped and unscoped & theirs == set()


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/jobs/nope", 404, "No job has the id 'nope'"),
        ("/jobs/%00", 404, "No job has the id"),
        ("/nowhere", 404, "nothing at /nowhere"),
        ("/logout", 405, "does not take GET"),
        ("/?status=done", 422, "parameter 'status'"),
        ("/?until=9999-12-31", 422, "parameter 'until'"),
        ("/?cursor=x", 422, "not one of ours"),
        ("/history?name=%00", 422, "parameter 'name'"),
        ("/models?q=%00", 422, "parameter 'q'"),
        ("/new?model_id=nope", 404, "No model has the id"),
    ],
)
def test_a_browser_gets_its_errors_as_pages(api, path, status, words):
    assert words in text_of(api.get(path, headers={"Accept": "text/html"}), status)


def test_the_api_keeps_its_problem_documents_for_browsers_too(api):
    for path in ("/v1/nowhere", "/v1/jobs/nope"):
        assert_problem(api.get(path, headers={"Accept": "text/html"}), 404, "")


@pytest.mark.parametrize(
    ("error", "status"),
    [(RuntimeError("secret"), 500), (OperationalError("SELECT", None, Exception("secret")), 503)],
)
def test_a_fault_is_a_page_that_gives_nothing_away(api, monkeypatch, error, status):
    def fail(*_):
        raise error

    monkeypatch.setattr(jobs, "search", fail)
    client = TestClient(api.app, base_url=str(api.base_url), raise_server_exceptions=False)
    words = text_of(client.get("/"), status)
    assert f"Error {status}" in words and "secret" not in words


def test_names_stay_text_on_every_page(api, backends):
    name = "\"'><u>name\u202e"
    key, headers = make_key(backends, "admin", name)
    announce(backends, id=name, cpu=name)
    job = {
        "options": {"name": name, "version": name, "tags": [name], "exclude": [name]},
        "model": add_upload(backends, name=name),
        "calibration": add_upload(backends, UploadKind.DATASET, name),
        "key_id": key.id,
    }
    done = succeeded(backends, report=report_on(name), **job)
    broken = failed(backends, message=f"`{name}` {name}", **job)
    queue_job(backends, **job)
    paths = ["/", "/models", "/datasets", "/workers", "/keys", "/history", f"/jobs/{done}"]
    paths += [f"/jobs/{broken}", f"/new?again={broken}", f"/compare?a={done}&b={done}"]
    pages = [api.get(path, headers=headers) for path in paths]
    pages.append(api.get("/history", params={"name": name}, headers=headers))
    pages.append(api.get("/", params={"q": name, "tag": name, "name": name}, headers=headers))
    for page in pages:
        assert "<u>name\\u202e" in text_of(page), page.url
        assert "<u>name" not in page.text and "\u202e" not in page.text, page.url


def test_a_page_offers_only_what_the_role_may_do(api, backends):
    owner, as_owner = make_key(backends, "submit")
    as_reader, as_other, as_admin = (make_key(backends, r)[1] for r in ("read", "submit", "admin"))
    busy = running(backends, key_id=owner.id).job_id
    done = succeeded(backends, key_id=owner.id)
    add_upload(backends, name="unused.onnx")

    def offers(headers):
        paths = ("/", f"/jobs/{busy}", f"/jobs/{done}", "/models", f"/compare?a={done}&b={done}")
        pages = "".join(api.get(path, headers=headers).text for path in paths)
        marks = {
            "submit": ('href="/new', "/retry", "/dashboard/pair"),
            "manage": ("/cancel", f'data-url="/v1/jobs/{done}"'),
            "keys": ('href="/keys"', 'data-url="/v1/models/'),
        }
        found = {right: {sign in pages for sign in signs} for right, signs in marks.items()}
        assert all(len(each) == 1 for each in found.values())
        return {right for right, each in found.items() if each == {True}}

    assert offers(as_reader) == set()
    assert offers(as_other) == {"submit"}
    assert offers(as_owner) == {"submit", "manage"}
    assert offers(as_admin) == {"submit", "manage", "keys"}
    assert "role 'submit'" in text_of(api.get("/new", headers=as_reader), 403)
    assert "role 'admin'" in text_of(api.get("/keys", headers=as_owner), 403)
