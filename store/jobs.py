"""Jobs as their users see them: find, cancel, delete. The workers' side is in leases.py.

Nothing here commits; the request or task that opened the session does.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field
from sqlalchemy import Select, Text, cast, exists, func, or_, select, union_all, update
from sqlalchemy import delete as delete_rows
from sqlalchemy.orm import Session, aliased
from sqlalchemy.orm.interfaces import ORMOption

from fusewright.optimizer.options import Label
from fusewright.store import blob_gc, workers
from fusewright.store.errors import ConflictError, NotFoundError
from fusewright.store.events import end
from fusewright.store.paging import Page, PageQuery, page_of, window
from fusewright.store.searching import has_words
from fusewright.store.tables import NAMED_BY, Job, Status, Tag


def _after_the_epoch(time: datetime) -> datetime:
    """Times at the calendar's very ends overflow when they change zone."""
    if not 1970 <= time.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _no_number(given: object) -> object:
    """Pydantic would read the year 2026 as that many seconds after 1970."""
    if isinstance(given, str) and not re.match(r"\d{4}-\d\d-", given):
        raise ValueError("write it as 2026-01-15 or 2026-01-15T09:30:00Z")
    return given


_Time = Annotated[datetime, BeforeValidator(_no_number), AfterValidator(_after_the_epoch)]


class JobQuery(PageQuery):
    q: Label | None = Field(
        None,
        description="Words, in any case. Each is part of the name, the version, a tag or a "
        "file's name, or the start of the id",
    )
    status: list[Status] = Field([], description="Any of these")
    name: Label | None = None
    version: Label | None = None
    tag: list[Label] = Field([], max_length=32, description="All of these")
    model_id: Label | None = None
    file_id: Label | None = Field(None, description="A model or a dataset, in any role")
    created_after: _Time | None = Field(None, description="Inclusive; UTC unless it says")
    created_before: _Time | None = Field(None, description="Exclusive; UTC unless it says")


@dataclass(frozen=True)
class Backlog:
    target: str
    jobs: int
    oldest: datetime


def get(session: Session, job_id: str) -> Job:
    job = session.get(Job, job_id, populate_existing=True) if job_id.isprintable() else None
    if job is None:
        raise _no_such_job(session, job_id)
    return job


def find(session: Session, id_or_start: str) -> Job:
    """By its id, or by the start of it that lists show."""
    ids = ids_starting_with(session, id_or_start)
    if len(ids) > 1:
        raise ConflictError(f"Several jobs' ids start with {id_or_start}. Give more of the id.")
    return get(session, ids[0] if ids else id_or_start)


def status_of(session: Session, job_id: str) -> Status:
    """Much cheaper than `get`, for those who poll."""
    lookup = select(Job.status).where(Job.id == job_id)
    status: Status | None = session.scalar(lookup) if job_id.isprintable() else None
    if status is None:
        raise _no_such_job(session, job_id)
    return status


def ids_starting_with(session: Session, start: str) -> list[str]:
    """Two at most, which tells whether it is unique. None for a whole id, or under 8 characters."""
    if not re.fullmatch("[0-9a-f]{8,31}", start):
        return []
    starts_so = Job.id.between(start.ljust(32, "0"), start.ljust(32, "f"))
    return list(session.scalars(select(Job.id).where(starts_so).limit(2)))


def search(session: Session, query: JobQuery, *loading: ORMOption) -> Page[Job]:
    """Each status is looked up apart, since an index yields only one of them in order."""
    statuses: list[Status | None] = [*set(query.status)] or [None]
    newest = (select(_newest_ids(query, status).subquery()) for status in statuses)
    matches = select(Job).where(Job.id.in_(union_all(*newest))).options(*loading)
    return page_of(session, Job, matches, query)


def _newest_ids(query: JobQuery, status: Status | None) -> Select[str]:
    exact = ((Job.name, query.name), (Job.version, query.version), (Job.model_id, query.model_id))
    conditions = [column == value for column, value in exact if value]
    if query.file_id:
        conditions.append(or_(*(column == query.file_id for column in NAMED_BY)))
    # SQLite keeps no statistics, so the choice of index is made here. Most jobs have succeeded.
    is_narrow = bool(conditions) or status not in (None, Status.SUCCEEDED)
    if status:
        has_better_index = status == Status.SUCCEEDED and (conditions or query.tag)
        conditions.append((cast(Job.status, Text) if has_better_index else Job.status) == status)
    matches, created_at, job_id = select(Job.id).where(*conditions), Job.created_at, Job.id
    tags = list(query.tag)
    if tags and not is_narrow:
        first = aliased(Tag)
        matches = matches.join(first, (first.job_id == Job.id) & (first.tag == tags.pop(0)))
        created_at, job_id = first.created_at, first.job_id
    matches = matches.where(*(exists().where(Tag.job_id == Job.id, Tag.tag == t) for t in tags))
    if query.q:
        matches = matches.where(has_words(query.q, Job.keywords, Job.id))
    if query.created_after:
        matches = matches.where(created_at >= query.created_after)
    if query.created_before:
        matches = matches.where(created_at < query.created_before)
    return window(matches, created_at, job_id, query)


def backlog(session: Session) -> list[Backlog]:
    """For each target that has queued jobs."""
    queued = select(Job.target, func.count(), func.min(Job.created_at))
    queued = queued.where(Job.status == Status.QUEUED).group_by(Job.target).order_by(Job.target)
    return [Backlog(*row) for row in session.execute(queued)]


def cancel(session: Session, job_id: str) -> Job:
    """Takes effect at once. A worker that runs the job finds its lease gone, and stops."""
    status_of(session, job_id)
    unfinished = Job.status.in_([Status.QUEUED, Status.RUNNING])
    end(session, job_id, unfinished, Status.CANCELLED, "Cancelled")
    job = get(session, job_id)
    if job.status != Status.CANCELLED:
        raise ConflictError(f"The job has already {job.status}, so there is nothing to cancel.")
    return job


def delete(session: Session, job_id: str) -> None:
    status_of(session, job_id)
    # Locked first, so that it cannot start, or deliver files, between the steps below.
    idle = update(Job).where(Job.id == job_id, Job.status != Status.RUNNING).values(fence=Job.fence)
    if session.scalar(idle.returning(Job.id)) is None:
        status_of(session, job_id)
        raise ConflictError("The job is running. Cancel it first.")
    users = select(Job.id).where(Job.baseline_id == job_id, Job.finished_at.is_(None))
    if user := session.scalar(users.limit(1)):
        raise ConflictError(f"The job is the baseline of {user}. Wait for that, or cancel it.")
    job = get(session, job_id)
    hashes = [job.plan_sha256, *(artifact.sha256 for artifact in job.artifacts)]
    session.execute(delete_rows(Job).where(Job.id == job_id))
    blob_gc.release(session, filter(None, hashes))


def _no_such_job(session: Session, job_id: str) -> NotFoundError:
    """Lists show only the start of an id, which people then copy."""
    if ids := ids_starting_with(session, job_id):
        return NotFoundError(f"'{job_id}' is only the start of a job's id. Use {ids[0]}.")
    return NotFoundError(f"No job has the id '{job_id:.80}'. Look it up in the list of jobs.")


def head_of_queue(session: Session, limit: int) -> list[Job]:
    queued = select(Job).where(Job.status == Status.QUEUED).order_by(Job.created_at, Job.id)
    return list(session.scalars(queued.limit(limit)))


def queued_before(session: Session, job: Job) -> int:
    earlier = (Job.status == Status.QUEUED, Job.created_at < job.created_at)
    competing = workers.competing_with(session, job)
    return session.scalars(select(func.count()).where(*earlier, competing)).one()
