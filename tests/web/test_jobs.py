"""The job list, and a job's page."""

import re
from datetime import UTC, datetime

import pytest
from sqlalchemy import update

from fusewright.app.web.pages import job_list
from fusewright.optimizer.errors import ErrorCode
from fusewright.store import jobs, leases
from fusewright.store.tables import Job
from tests.backends import add_upload, announce, overwrite_blob, queue_job, start_job, transact
from tests.optimizer.reporting.render.cases import labels_only_report
from tests.optimizer.reports import make_gate, make_report
from tests.web import scenes
from tests.web.scenes import failed, listed, next_page, running, succeeded, text_of


def stages_of(response):
    return dict(map(reversed, re.findall(r'"stage-(\w+)"[^>]*>\s*<span>(\w+)', response.text)))


def test_an_empty_list_says_how_to_start(api):
    words = text_of(api.get("/"))
    assert "Try an example" in words and "curl 'http://localhost:8000/v1/jobs" in words


def test_a_row_shows_how_its_job_stands(api, backends):
    succeeded(backends, report=make_report(gate=make_gate(passed=False)))
    succeeded(backends, report=scenes.report_on("CPU", **scenes.NOT_TIMED))
    failed(backends)
    running(backends)
    words = text_of(api.get("/"))
    assert "2.50x native 12.0 ms from 24.0 ms 24.6 dB SQNR · Agreement 97.5% failed" in words
    assert "2.00x 2.50x native" in words
    assert "not timed 24.6 dB" in words and "It is text." in words and "Intake · 2%" in words


def test_filters_narrow_the_list_and_blank_ones_do_not(api, backends):
    old = failed(backends, {"name": "detector", "version": "1", "tags": ["edge", "night"]})
    model = add_upload(backends, name="bert.onnx")
    new = queue_job(backends, {"name": "reader", "tags": ["edge"]}, model=model)
    with backends.database.transaction() as session:
        late = datetime(2025, 3, 9, 23, 59, tzinfo=UTC)
        session.execute(update(Job).where(Job.id == old).values(created_at=late))
    expected = {
        "q=&name=&version=&tag=&since=&until=": [new, old],
        "q=+BERT+": [new],
        "status=queued&status=running": [new],
        "name=detector&version=1": [old],
        "tag=edge&tag=night": [old],
        f"model_id={model.id}": [new],
        "since=2025-03-09&until=2025-03-09": [old],
        "since=2025-03-10": [new],
        "until=2025-03-08": [],
    }
    assert {query: listed(api.get(f"/?{query}")) for query in expected} == expected


def test_paging_keeps_the_filters(api, backends, monkeypatch):
    monkeypatch.setattr(job_list, "_PAGE", 2)
    ids = [queue_job(backends, {"name": name}) for name in ("a&b", "other", "a&b", "a&b")]
    first = api.get("/", params={"name": "a&b"})
    second = api.get(next_page(first))
    assert (listed(first), listed(second), next_page(second)) == (ids[:1:-1], ids[:1], None)


def test_a_queued_job_says_what_it_waits_for(api, backends):
    queue_job(backends)
    job = f"/jobs/{queue_job(backends)}"
    special = f"/jobs/{queue_job(backends, {'target': 'arm64', 'real_hardware': True})}"
    assert "No worker is online" in text_of(api.get(job))
    announce(backends)
    words = text_of(api.get(job))
    assert "behind 1 job" in words and "No worker can take" not in words
    assert "real arm64 hardware" in text_of(api.get(special))
    assert "No worker with real arm64 hardware" in text_of(api.get("/"))


def test_stages_are_those_of_the_last_attempt(api, backends):
    lease = running(backends)
    scenes.advance(backends, lease, "calibrate", 0.2, "Calibrating")
    transact(backends, leases.hand_back, lease)
    lease = start_job(backends, lease.job_id)
    for stage in ("intake", "fuse", "measure"):
        scenes.advance(backends, lease, stage, 0.5, None)
    stages = stages_of(api.get(f"/jobs/{lease.job_id}"))
    assert [stages[name] for name in ("Fuse", "Calibrate", "Measure", "Report")] == (
        ["done", "skipped", "current", "ahead"]
    )
    transact(backends, jobs.cancel, lease.job_id)
    assert stages_of(api.get(f"/jobs/{lease.job_id}"))["Measure"] == "stopped"


def test_a_comparison_has_its_own_stages_and_form(api, backends):
    lease = running(backends, candidate=add_upload(backends, name="b.onnx"))
    job_id = lease.job_id
    scenes.advance(backends, lease, "verify", 0.5, "Judging")
    transact(backends, jobs.cancel, job_id)
    page = api.get(f"/jobs/{job_id}")
    assert list(stages_of(page).items()) == (
        [("Read", "done"), ("Verify", "stopped"), ("Measure", "ahead"), ("Report", "ahead")]
    )
    assert "b.onnx against model.onnx" in text_of(page)
    assert f"/new/comparison?again={job_id}" in page.text


@pytest.mark.parametrize("code", ErrorCode)
def test_every_failure_says_what_to_do(api, backends, code):
    words = text_of(api.get(f"/jobs/{failed(backends, code=code, message='The cause.')}"))
    assert "The cause. What to do." in words and "Change and run again" in words


def test_a_damaged_report_leaves_the_other_files_on_offer(api, backends):
    job_id = succeeded(backends)
    files = {file.name: file for file in transact(backends, jobs.get, job_id).artifacts}
    assert make_report().verdict in text_of(api.get(f"/jobs/{job_id}"))
    overwrite_blob(backends, files["report.json"].sha256, b"{}")
    page = api.get(f"/jobs/{job_id}")
    assert "The result cannot be shown" in text_of(page)
    assert f"/v1/jobs/{job_id}/artifacts/model.onnx" in page.text


def test_a_failed_gate_does_not_read_as_a_success(api, backends):
    job_id = succeeded(backends, report=make_report(gate=make_gate(passed=False)))
    top = text_of(api.get(f"/jobs/{job_id}")).partition(make_report().verdict)[0]
    assert "Done, but the gate failed" in top and "Succeeded" not in top
    assert "Agreement is 97.5%, but must be at least 99%." in top


def test_the_start_of_an_id_leads_to_its_job_or_to_all_that_share_it(api, backends, monkeypatch):
    job_id = queue_job(backends)
    start = f"/jobs/{job_id[:8]}"
    assert api.get(start, follow_redirects=False).headers["location"] == f"/jobs/{job_id}"
    assert api.get(f"/jobs/{job_id[:7]}").status_code == 404
    monkeypatch.setattr(jobs, "ids_starting_with", lambda *_: [job_id, "its twin"])
    assert listed(api.get(start, follow_redirects=True)) == [job_id]


def test_no_page_calls_an_unmeasured_sqnr_identical(api, backends):
    a, b = (succeeded(backends, {"name": "n"}, labels_only_report()) for _ in range(2))
    for path in ("/history?name=n", f"/compare?a={a}&b={b}"):
        words = text_of(api.get(path))
        assert "not measured" in words and "identical" not in words
