"""GET /compare: two finished jobs side by side."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from fusewright.app.dependencies import TheBackends
from fusewright.app.web.rendering import render
from fusewright.app.web.side_by_side import Side, side_by_side
from fusewright.optimizer.reporting.render.page import render_layer_pairs
from fusewright.store import jobs, tables
from fusewright.store.artifacts import report_of
from fusewright.store.errors import InvalidRequestError
from fusewright.store.tables import Status
from fusewright.store.views import Job

_OFFERED = 50

router = APIRouter()


@router.get("/compare")
def show_comparison(
    request: Request,
    backends: TheBackends,
    job: Annotated[list[str] | None, Query()] = None,
    a: str = "",
    b: str = "",
) -> Response:
    """Of two jobs that were ticked in a list, and so come as `job`, the older is A."""
    if job and len(job) > 2:
        raise InvalidRequestError(f"{len(job)} jobs are ticked. Go back and tick two.")
    with backends.database.transaction() as session:
        ticked = sorted((jobs.find(session, id) for id in job or []), key=lambda j: j.created_at)
        first, second, *_ = [*ticked, None, None]
        first = jobs.find(session, a) if a else first
        second = jobs.find(session, b) if b else second
        newest = jobs.search(session, jobs.JobQuery(status=[Status.SUCCEEDED], limit=_OFFERED))
    chosen = [_comparable(each) for each in (first, second) if each]
    offered = {each.id: Job.of(each) for each in (*newest.items, *chosen) if not each.candidate_id}
    sides = [Side(Job.of(each), each, report_of(backends.blobs, each)) for each in chosen]
    pair = side_by_side(*sides) if len(sides) == 2 else None
    return render(
        request,
        "compare.html",
        offered=offered.values(),
        chosen={"a": first and first.id, "b": second and second.id},
        pair=pair,
        layer_table=pair and render_layer_pairs(pair.layers),
    )


def _comparable(job: tables.Job) -> tables.Job:
    if state := job.without_a_model:
        raise InvalidRequestError(
            f"The job {job.id[:8]} is {state}, so it delivered no model. "
            "Choose two optimizations that succeeded."
        )
    return job
