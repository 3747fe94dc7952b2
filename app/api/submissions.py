"""The routes that make a job: POST /v1/jobs, its /retry, and POST /v1/comparisons."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from fusewright.app import submission, waiting
from fusewright.app.access import Submitter
from fusewright.app.api.jobs import NO_JOB, WaitQuery
from fusewright.app.dependencies import Records, TheBackends, run_storing
from fusewright.app.forms import FieldKind, read_form, size_of
from fusewright.app.openapi import COMPARISON_FORM, JOB_FORM
from fusewright.app.problems import documented
from fusewright.store import jobs, submissions, tables
from fusewright.store.artifacts import report_of
from fusewright.store.errors import NotFoundError
from fusewright.store.submissions import Sender, Submission
from fusewright.store.views import Job, job_path

_LOCATION = {"Location": {"description": "The job's path", "schema": {"type": "string"}}}
_ACCEPTED: dict[int | str, dict[str, Any]] = {
    200: {"model": Job, "description": "The job has ended", "headers": _LOCATION},
    202: {"description": "The job is queued or running", "headers": _LOCATION},
}
_BAD_FORM = documented({404: "No such model or dataset", 413: "Too large", 415: "Not a form"})

router = APIRouter(prefix="/v1", tags=["jobs"], responses=_ACCEPTED)


async def _sender(
    caller: Submitter,
    idempotency_key: Annotated[
        str | None,
        Header(min_length=1, max_length=255, description="A repeat with it gets the first job"),
    ] = None,
) -> Sender:
    return Sender(caller.key_id, idempotency_key)


@dataclass
class _Exchange:
    request: Request
    response: Response
    backends: TheBackends
    records: Records
    sender: Annotated[Sender, Depends(_sender)]

    async def submit(self, fields: Mapping[str, FieldKind]) -> tables.Job:
        settings = self.backends.settings
        await self.records(submissions.check_room, self.sender, settings)
        async with read_form(self.request, fields, settings) as form:
            return await run_storing(
                self.request,
                lambda: submission.submit(self.backends, form, fields, self.sender),
                size_of(form),
            )

    async def enqueue(self, describe: Callable[[Session], Submission]) -> tables.Job:
        return await run_in_threadpool(submission.enqueue, self.backends, describe, self.sender)

    async def answer(self, row: tables.Job, wait: float) -> Job:
        job = await waiting.job_after(wait, self.request, self.records, row)
        self.response.status_code = HTTPStatus.OK if job.status.is_final else HTTPStatus.ACCEPTED
        self.response.headers["Location"] = job_path(job.id)
        return job


Exchange = Annotated[_Exchange, Depends()]


@router.post("/jobs", status_code=202, responses=_BAD_FORM, openapi_extra=JOB_FORM)
async def submit_job(exchange: Exchange, query: WaitQuery) -> Job:
    """Optimize a model. A job that is accepted reaches a final state, whatever dies."""
    return await exchange.answer(await exchange.submit(submission.JOB_FIELDS), query.wait)


@router.post("/comparisons", status_code=202, responses=_BAD_FORM, openapi_extra=COMPARISON_FORM)
async def submit_comparison(exchange: Exchange, query: WaitQuery) -> Job:
    """Judge `candidate` against `model`, and optimize nothing. It is a job like any other."""
    return await exchange.answer(await exchange.submit(submission.COMPARISON_FIELDS), query.wait)


@router.post(
    "/jobs/{job_id}/retry",
    status_code=202,
    responses=NO_JOB | documented({409: "It has not ended"}),
)
async def retry_job(job_id: str, caller: Submitter, exchange: Exchange, query: WaitQuery) -> Job:
    """Make a new job with the same files and options. Another key's webhook is left out."""

    def describe(session: Session) -> Submission:
        job = jobs.get(session, job_id)
        return submissions.to_retry(job, with_webhook=caller.may_manage(job))

    return await exchange.answer(await exchange.enqueue(describe), query.wait)


@router.post(
    "/jobs/{job_id}/points/{point}",
    status_code=202,
    responses=documented({404: "No such job or point", 409: "It has not ended"}),
)
async def deliver_point(job_id: str, point: int, exchange: Exchange, query: WaitQuery) -> Job:
    """Make a job that delivers another point of this one's frontier, without a new search.

    It has the same files and options, but no tags and no webhook.
    """
    earlier = await exchange.records(jobs.get, job_id)
    report = await run_in_threadpool(report_of, exchange.backends.blobs, earlier)
    if point not in report.other_points:
        others = ", ".join(map(str, report.other_points)) or "none"
        raise NotFoundError(f"The job cannot deliver a point {point}. Its other points: {others}.")
    job = await exchange.enqueue(lambda _: submissions.to_deliver(earlier, point))
    return await exchange.answer(job, query.wait)
