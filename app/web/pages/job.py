"""GET /jobs/{id}: a job while it runs, and its result."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from markupsafe import Markup

from fusewright.app.access import Reader
from fusewright.app.dependencies import TheBackends
from fusewright.app.web.advice import advice_on
from fusewright.app.web.rendering import render
from fusewright.app.web.stages import stages_of
from fusewright.app.web.wording import link
from fusewright.optimizer.reporting.render.page import Actions, render_result
from fusewright.store import events, jobs
from fusewright.store.artifacts import report_of
from fusewright.store.errors import DamagedBlobError
from fusewright.store.roster import Roster
from fusewright.store.tables import Role, Status
from fusewright.store.views import Job, job_path

router = APIRouter()


@router.get("/jobs/{job_id}")
def show_job(job_id: str, request: Request, caller: Reader, backends: TheBackends) -> Response:
    ahead = roster = None
    with backends.database.transaction() as session:
        if ids := jobs.ids_starting_with(session, job_id):
            return RedirectResponse(f"/jobs/{ids[0]}" if len(ids) == 1 else f"/?q={job_id}")
        row = jobs.get(session, job_id)
        history = events.since(session, job_id)
        if row.status == Status.QUEUED:
            ahead, roster = jobs.queued_before(session, row), Roster.read(session)
    job = Job.of(row, roster)
    result: Markup | None = None
    damage = None
    if job.status == Status.SUCCEEDED:
        try:
            urls = {artifact.name: artifact.url for artifact in job.artifacts}
            actions = Actions(f"{job_path(job.id)}/points/", link("/new", again=job.id))
            may_submit = caller.role.includes(Role.SUBMIT)
            report = report_of(backends.blobs, row)
            result = render_result(
                report, urls, embedded=True, actions=actions if may_submit else None
            )
        except DamagedBlobError as error:
            # The other files may well be whole, so the page still offers them.
            damage = str(error)
    return render(
        request,
        "job.html",
        job=job,
        row=row,
        may_manage=caller.may_manage(row),
        options=caller.options_of(row),
        steps=stages_of(job, history),
        log=[event for event in history if event.message is not None],
        ahead=ahead,
        advice=advice_on(row),
        result=result,
        damage=damage,
    )
