"""GET /jobs/{id}: a job while it runs, and its result."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from markupsafe import Markup

from fusewright.app.access import Reader
from fusewright.app.dependencies import TheBackends
from fusewright.app.web.advice import ADVICE
from fusewright.app.web.rendering import render
from fusewright.app.web.stages import stages_of
from fusewright.optimizer.reporting.render.page import render_result
from fusewright.store import events, jobs, submissions, workers
from fusewright.store.artifacts import report_of
from fusewright.store.errors import DamagedBlobError
from fusewright.store.tables import Status
from fusewright.store.views import Job

router = APIRouter()


@router.get("/jobs/{job_id}")
def show_job(job_id: str, request: Request, caller: Reader, backends: TheBackends) -> Response:
    wait = None
    with backends.database.transaction() as session:
        if ids := jobs.ids_starting_with(session, job_id):
            return RedirectResponse(f"/jobs/{ids[0]}" if len(ids) == 1 else f"/?q={job_id}")
        row = jobs.get(session, job_id)
        history = events.since(session, job_id)
        if row.status == Status.QUEUED:
            route = submissions.route_of(session, row)
            is_served = route in workers.online_targets(session)
            wait = {"ahead": jobs.queued_before(session, row), "is_served": is_served}
    job = Job.of(row)
    result: Markup | None = None
    damage = None
    if job.status == Status.SUCCEEDED:
        try:
            urls = {artifact.name: artifact.url for artifact in job.artifacts}
            result = render_result(report_of(backends.blobs, row), urls, embedded=True)
        except DamagedBlobError as error:
            # The other files may well be whole, so the page still offers them.
            damage = str(error)
    return render(
        request,
        "job.html",
        job=job,
        row=row,
        may_manage=caller.may_manage(row),
        steps=stages_of(job, history),
        log=[event for event in history if event.message is not None],
        wait=wait,
        advice=job.error and ADVICE[job.error.code],
        result=result,
        damage=damage,
    )
