"""GET /history: the names that jobs were given, and one name's results over time."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from fusewright.app.dependencies import TheBackends
from fusewright.app.web.rendering import render
from fusewright.app.web.search import Search
from fusewright.app.web.trends import trends_of
from fusewright.optimizer.options import Label
from fusewright.store import history, jobs
from fusewright.store.views import Job

_NAMES = 25
_RUNS = 40

router = APIRouter()


class _Query(Search):
    name: Label | None = None
    after: Label | None = None


@router.get("/history")
def show_history(
    request: Request, backends: TheBackends, query: Annotated[_Query, Query()]
) -> Response:
    with backends.database.transaction() as session:
        if query.name is None:
            found = history.names(session, query.q, query.after, _NAMES + 1)
            names = [(each, each.result and Job.of(each.result)) for each in found[:_NAMES]]
            last = names[-1][0].name if len(found) > _NAMES else None
            return render(request, "names.html", names=names, last=last, query=query)
        named = jobs.JobQuery(name=query.name, limit=_RUNS, cursor=query.cursor)
        page = jobs.search(session, named)
        runs = history.runs(session, page.items)
    others = [Job.of(job) for job in page.items if job.without_a_model and not job.candidate_id]
    return render(
        request, "history.html", trends=trends_of(runs), others=others, next=page.next, query=query
    )
