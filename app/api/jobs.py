"""/v1/jobs: find, follow and manage jobs."""

from collections.abc import AsyncIterable
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.responses import PlainTextResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field

from fusewright.app import waiting
from fusewright.app.access import Caller, Reader, Submitter
from fusewright.app.dependencies import Records, Removals
from fusewright.app.problems import ForbiddenError, documented
from fusewright.app.schemas import JobEvent, JobPage
from fusewright.store import events, jobs
from fusewright.store.views import Job

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


class _WaitQuery(BaseModel, extra="forbid"):
    """Refuses other parameters, or `?precision=int8` would be ignored without a word."""

    wait: float = Field(0, ge=0, le=86_400, description="Seconds to wait for the job to end")


WaitQuery = Annotated[_WaitQuery, Query()]

NO_JOB = documented({404: "No such job"})


def _shown_to(caller: Caller, job: Job) -> Job:
    return job.model_copy(update={"options": caller.options_of(job)})


@router.get("")
async def list_jobs(
    caller: Reader, records: Records, query: Annotated[jobs.JobQuery, Query()]
) -> JobPage:
    """Newest first."""
    items, cursor = await records(Job.page, query)
    return JobPage(items=[_shown_to(caller, job) for job in items], next=cursor)


@router.get("/{job_id}", responses=NO_JOB)
async def get_job(
    job_id: str, request: Request, caller: Reader, records: Records, query: WaitQuery
) -> Job:
    job = await records(jobs.get, job_id)
    return _shown_to(caller, await waiting.job_after(query.wait, request, records, job))


async def _require_job(job_id: str, records: Records) -> None:
    """Runs before a stream starts, while a 404 can still be sent."""
    await records(jobs.status_of, job_id)


@router.get(
    "/{job_id}/events",
    response_class=EventSourceResponse,
    responses=NO_JOB,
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
    responses=NO_JOB,
    dependencies=[Depends(_require_job)],
)
async def get_logs(job_id: str, records: Records) -> str:
    """The log so far."""
    return await records(events.log_of, job_id)


async def _require_own_job(job_id: str, caller: Submitter, records: Records) -> None:
    if not caller.may_manage(await records(jobs.get, job_id)):
        raise ForbiddenError(
            "The job was not submitted with this key. Use the key that sent it, or an admin's."
        )


@router.post(
    "/{job_id}/cancel",
    responses=NO_JOB | documented({409: "It has already ended"}),
    dependencies=[Depends(_require_own_job)],
)
async def cancel_job(job_id: str, records: Removals) -> Job:
    return Job.of(await records(jobs.cancel, job_id))


@router.delete(
    "/{job_id}",
    status_code=204,
    responses=NO_JOB | documented({409: "It is running, or another job's baseline"}),
    dependencies=[Depends(_require_own_job)],
)
async def delete_job(job_id: str, records: Removals) -> None:
    await records(jobs.delete, job_id)
