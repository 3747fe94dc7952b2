"""Jobs in every state for pages to show, and what a page says."""

import html
import re
import tempfile
from pathlib import Path

from fusewright.optimizer.errors import ErrorCode
from fusewright.store import artifacts, leases
from fusewright.store.tables import Event, Status
from tests.backends import queue_job, start_job, transact
from tests.optimizer.reports import make_report, make_summary

NOT_TIMED = dict.fromkeys(["baseline_ms", "optimized_ms", "speedup", "speedup_ci", "native"])


def succeeded(backends, options=None, report=None, files=None, **job):
    job_id = queue_job(backends, options, **job)
    finish(backends, start_job(backends, job_id), report, files)
    return job_id


def finish(backends, lease, report=None, files=None):
    report = report or make_report()
    names = report.files if report.parts else ["model.onnx", *report.files]
    contents = dict.fromkeys(names, f"model of {lease.job_id}")
    contents["report.json"] = report.model_dump_json()
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (contents | (files or {})).items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(content)
        rows = artifacts.save(backends, lease.job_id, Path(folder), report.files)
    assert transact(backends, leases.succeed, lease, report, rows)


def running(backends, options=None, **job):
    lease = start_job(backends, queue_job(backends, options, **job), seconds=3600)
    advance(backends, lease, "intake", 0.02, "Reading model.onnx")
    return lease


def advance(backends, lease, stage, progress, message):
    fields = {"stage": stage, "progress": progress, "message": message}
    event = Event(job_id=lease.job_id, status=Status.RUNNING, **fields)
    assert transact(backends, leases.renew, lease, 3600, [event])


def failed(backends, options=None, code="invalid_model", message="It is text.", **job):
    lease = running(backends, options, **job)
    transact(backends, leases.fail, lease, ErrorCode(code), message)
    return lease.job_id


def report_on(cpu, **summary):
    environment = make_report().environment.model_copy(update={"cpu": cpu})
    return make_report(environment=environment, summary=make_summary(**summary))


def text_of(response, status=200):
    """The words of a page's <main>."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"].startswith("text/html")
    main = response.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main)).split())


def listed(response):
    """The ids of the jobs in a page's rows."""
    return re.findall(r'<tr id="job-(\w+)"', response.text)


def next_page(response):
    found = re.search(r'href="([^"]+)" rel="next"', response.text)
    return found and html.unescape(found[1])
