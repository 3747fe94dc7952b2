"""/v1/jobs: submit, find, follow and manage jobs."""

from collections.abc import AsyncIterable
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field

from app import submission, waiting
from app.dependencies import Records, TheBackends
from app.forms import read_form
from app.openapi import JOB_FORM
from app.problems import documented
from app.schemas import Job, JobEvent, JobPage, job_path
from store import events, jobs, tables

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


class _WaitQuery(BaseModel, extra="forbid"):
    """Refuses other parameters, or `?precision=int8` would be ignored without a word."""

    wait: float = Field(0, ge=0, le=86_400, description="Seconds to wait for the job to end")


WaitQuery = Annotated[_WaitQuery, Query()]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A repeat with this key gets the first job"),
]

_NO_JOB = documented({404: "No such job"})
_LOCATION = {"Location": {"description": "The job's path", "schema": {"type": "string"}}}
_ACCEPTED: dict[int | str, dict[str, Any]] = {
    200: {"model": Job, "description": "The job has ended", "headers": _LOCATION},
    202: {"description": "The job is queued or running", "headers": _LOCATION},
}
_BAD_FORM = documented({404: "No such model or dataset", 413: "Too large", 415: "Not a form"})


@router.post("", status_code=202, responses=_ACCEPTED | _BAD_FORM, openapi_extra=JOB_FORM)
async def submit_job(
    request: Request,
    response: Response,
    backends: TheBackends,
    records: Records,
    query: WaitQuery,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Optimize a model. A job that is accepted reaches a final state, whatever dies."""
    async with read_form(request, submission.JOB_FIELDS, backends.settings) as form:
        job = await run_in_threadpool(submission.submit_job, backends, form, idempotency_key)
    return await _accepted(job, query.wait, request, response, records)


@router.get("")
async def list_jobs(records: Records, query: Annotated[jobs.JobQuery, Query()]) -> JobPage:
    """Newest first."""
    page = await records(jobs.search, query)
    return JobPage(items=list(map(Job.of, page.items)), next=page.next)


@router.get("/{job_id}", responses=_NO_JOB)
async def get_job(job_id: str, request: Request, records: Records, query: WaitQuery) -> Job:
    return Job.of(await waiting.job_after(query.wait, request, records, job_id))


async def _require_job(job_id: str, records: Records) -> None:
    """Runs before a stream starts, while a 404 can still be sent."""
    await records(jobs.status_of, job_id)


@router.get(
    "/{job_id}/events",
    response_class=EventSourceResponse,
    responses=_NO_JOB,
    dependencies=[Depends(_require_job)],
)
async def follow_job(
    job_id: str,
    request: Request,
    records: Records,
    last_event_id: Annotated[int, Header(ge=0, lt=2**63, description="Resume after it")] = 0,
) -> AsyncIterable[JobEvent | ServerSentEvent]:
    """Server-sent events, from the job's first to the one with its final status."""
    async for event in waiting.follow(request, records, job_id, last_event_id):
        yield ServerSentEvent(id=str(event.id), data=JobEvent.model_validate(event))


@router.get(
    "/{job_id}/logs",
    response_class=PlainTextResponse,
    responses=_NO_JOB,
    dependencies=[Depends(_require_job)],
)
async def get_logs(job_id: str, records: Records) -> str:
    """The log so far."""
    return await records(events.log_of, job_id)


@router.post("/{job_id}/cancel", responses=_NO_JOB | documented({409: "It has already ended"}))
async def cancel_job(job_id: str, records: Records) -> Job:
    return Job.of(await records(jobs.cancel, job_id))


@router.post(
    "/{job_id}/retry",
    status_code=202,
    responses=_ACCEPTED | _NO_JOB | documented({409: "It has not ended"}),
)
async def retry_job(
    job_id: str,
    request: Request,
    response: Response,
    backends: TheBackends,
    records: Records,
    query: WaitQuery,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Make a new job with the same files and options."""
    job = await run_in_threadpool(submission.retry_job, backends, job_id, idempotency_key)
    return await _accepted(job, query.wait, request, response, records)


@router.delete("/{job_id}", status_code=204, responses=_NO_JOB | documented({409: "It is running"}))
async def delete_job(job_id: str, records: Records) -> None:
    await records(jobs.delete, job_id)


async def _accepted(
    job: tables.Job, wait: float, request: Request, response: Response, records: Records
) -> Job:
    if wait:
        job = await waiting.job_after(wait, request, records, job.id)
    response.status_code = HTTPStatus.OK if job.status.is_final else HTTPStatus.ACCEPTED
    response.headers["Location"] = job_path(job.id)
    return Job.of(job)
