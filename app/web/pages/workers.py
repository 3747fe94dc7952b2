"""GET /workers: who runs the jobs, and what waits."""

from fastapi import APIRouter, Request, Response

from fusewright.app.dependencies import TheBackends
from fusewright.app.web.rendering import render
from fusewright.store import jobs, workers
from fusewright.store.roster import Roster
from fusewright.store.tables import Status
from fusewright.store.views import Job

_SHOWN = 10

router = APIRouter()


@router.get("/workers")
def show_workers(request: Request, backends: TheBackends) -> Response:
    with backends.database.transaction() as session:
        running = jobs.search(session, jobs.JobQuery(status=[Status.RUNNING], limit=1000)).items
        seen = workers.every(session)
        backlog = jobs.backlog(session)
        head = jobs.head_of_queue(session, _SHOWN)
        roster = Roster.read(session)
    return render(
        request,
        "workers.html",
        workers=seen,
        running={job.id: Job.of(job) for job in running},
        backlog=backlog,
        head=[(Job.of(job, roster), job, roster.route(job)) for job in head],
        online=roster.online,
    )
