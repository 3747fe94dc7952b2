"""Jobs as their users see them: submit, find, cancel, delete. The workers' side is in leases.py.

Nothing here commits; the request or task that opened the session does.
"""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import ColumnElement, select
from sqlalchemy import delete as delete_rows
from sqlalchemy.orm import Session

from optimizer.options import Label, Options, parse_options
from store.errors import ConflictError, InvalidRequestError, NotFoundError
from store.events import transition
from store.paging import Page, PageQuery, page_of
from store.tables import Event, Job, Status, Tag, Upload, now


def _after_the_epoch(time: datetime) -> datetime:
    """Times at the calendar's very ends overflow when they change zone."""
    if not 1970 <= time.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


_Time = Annotated[datetime, AfterValidator(_after_the_epoch)]


class JobQuery(PageQuery):
    status: list[Status] = Field([], description="Any of these")
    name: Label | None = None
    version: Label | None = None
    tag: list[Label] = Field([], max_length=32, description="All of these")
    model_id: Label | None = None
    created_after: _Time | None = Field(None, description="Inclusive; UTC unless it says")
    created_before: _Time | None = Field(None, description="Exclusive; UTC unless it says")


@dataclass(frozen=True)
class Submission:
    model: Upload
    options: Options
    calibration: Upload | None = None
    evaluation: Upload | None = None
    plan_sha256: str | None = None
    plan_name: str | None = None
    retry_of: str | None = None

    @classmethod
    def of(cls, job: Job, retry_of: str | None) -> "Submission":
        options = parse_options(job.options)
        samples, plan = (job.calibration, job.evaluation), (job.plan_sha256, job.plan_name)
        return cls(job.model, options, *samples, *plan, retry_of)

    def essence(self) -> tuple[object, ...]:
        """Equal for submissions of the same bytes and options, however they were sent."""
        files = [file and file.sha256 for file in (self.model, self.calibration, self.evaluation)]
        return *files, self.plan_sha256, self.options.model_dump(), self.retry_of


def create(session: Session, submission: Submission, idempotency_key: str | None = None) -> Job:
    """Queue a job. Raises IntegrityError if another request has just used the key."""
    options = submission.options
    job = Job(
        id=uuid.uuid4().hex,
        idempotency_key=idempotency_key,
        retry_of=submission.retry_of,
        name=options.name,
        version=options.version,
        options=options.model_dump(mode="json", exclude_unset=True),
        model_id=submission.model.id,
        calibration_id=submission.calibration and submission.calibration.id,
        evaluation_id=submission.evaluation and submission.evaluation.id,
        plan_sha256=submission.plan_sha256,
        plan_name=submission.plan_name,
        woken_at=now(),
    )
    session.add(job)
    session.flush()
    session.add_all(Tag(job_id=job.id, tag=tag) for tag in set(options.tags))
    session.add(Event(job_id=job.id, status=job.status, progress=0.0, message="Queued"))
    return get(session, job.id)


def find_repeat(session: Session, submission: Submission, idempotency_key: str) -> Job | None:
    """The job that this key made before, if any."""
    job = session.scalar(select(Job).where(Job.idempotency_key == idempotency_key))
    if job and Submission.of(job, job.retry_of).essence() != submission.essence():
        raise InvalidRequestError(
            f"This Idempotency-Key made the job {job.id}, with other files or options. "
            "Use a new key for a new job."
        )
    return job


def submission_to_retry(session: Session, job_id: str) -> Submission:
    job = get(session, job_id)
    if not job.status.is_final:
        raise ConflictError(f"The job is still {job.status}. Wait for it or cancel it first.")
    return Submission.of(job, retry_of=job.id)


def get(session: Session, job_id: str) -> Job:
    job = session.get(Job, job_id, populate_existing=True) if job_id.isprintable() else None
    if job is None:
        raise _no_such_job(job_id)
    return job


def status_of(session: Session, job_id: str) -> Status:
    """Much cheaper than `get`, for those who poll."""
    lookup = select(Job.status).where(Job.id == job_id)
    status: Status | None = session.scalar(lookup) if job_id.isprintable() else None
    if status is None:
        raise _no_such_job(job_id)
    return status


def search(session: Session, query: JobQuery) -> Page[Job]:
    exact = ((Job.name, query.name), (Job.version, query.version), (Job.model_id, query.model_id))
    conditions: list[ColumnElement[bool]] = [column == value for column, value in exact if value]
    conditions += [Job.id.in_(select(Tag.job_id).where(Tag.tag == tag)) for tag in query.tag]
    if query.status:
        conditions.append(Job.status.in_(query.status))
    if query.created_after:
        conditions.append(Job.created_at >= query.created_after)
    if query.created_before:
        conditions.append(Job.created_at < query.created_before)
    return page_of(session, Job, conditions, query)


def cancel(session: Session, job_id: str) -> Job:
    """Takes effect at once. A worker that runs the job finds its lease gone, and stops."""
    status_of(session, job_id)
    unfinished = Job.status.in_([Status.QUEUED, Status.RUNNING])
    ending = {"status": Status.CANCELLED, "finished_at": now(), "lease_expires_at": None}
    transition(session, job_id, unfinished, "Cancelled", **ending)
    job = get(session, job_id)
    if job.status != Status.CANCELLED:
        raise ConflictError(f"The job has already {job.status}, so there is nothing to cancel.")
    return job


def delete(session: Session, job_id: str) -> None:
    status_of(session, job_id)
    idle = delete_rows(Job).where(Job.id == job_id, Job.status != Status.RUNNING)
    if session.scalar(idle.returning(Job.id)) is None:
        status_of(session, job_id)
        raise ConflictError("The job is running. Cancel it first.")


def _no_such_job(job_id: str) -> NotFoundError:
    return NotFoundError(f"No job has the id '{job_id:.80}'. /v1/jobs lists them.")
