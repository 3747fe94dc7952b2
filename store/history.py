"""Jobs by their `name`: a model's results over time."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fusewright.optimizer.artifacts import MODEL, NATIVE_MODEL
from fusewright.store.searching import has_words
from fusewright.store.tables import Job, Result

# Not by the bare column, whose index would tempt SQLite away from that on names.
_IS_OPTIMIZATION = func.coalesce(Job.candidate_id, "") == ""


@dataclass(frozen=True)
class Named:
    name: str
    jobs: int
    newest: Job | None
    result: Job | None
    """The newest optimization that succeeded."""


@dataclass(frozen=True)
class Run:
    job: Job
    portable: Result
    native: Result | None


def names(session: Session, part: str | None, after: str | None, limit: int) -> list[Named]:
    """In the order of the index on names, so that a page reads only its own jobs."""
    found = select(Job.name, func.count()).where(Job.name > (after or ""), _IS_OPTIMIZATION)
    if part:
        found = found.where(has_words(part, Job.folded_name))
    rows = session.execute(found.group_by(Job.name).order_by(Job.name).limit(limit)).all()
    return [_named(session, name, jobs) for name, jobs in rows if name]


def _named(session: Session, name: str, jobs: int) -> Named:
    newest = select(Job).where(Job.name == name, _IS_OPTIMIZATION)
    newest = newest.order_by(Job.created_at.desc(), Job.id.desc())
    # Not by status, whose index would tempt SQLite into walking every job that succeeded.
    optimized = newest.where(Job.gate_passed.is_not(None))
    return Named(name, jobs, session.scalar(newest.limit(1)), session.scalar(optimized.limit(1)))


def runs(session: Session, jobs: Sequence[Job]) -> list[Run]:
    """Of these jobs, in their order, those that delivered a model."""
    delivered = [job for job in jobs if not job.without_a_model]
    found = session.scalars(select(Result).where(Result.job_id.in_([job.id for job in delivered])))
    results = {(result.job_id, result.artifact): result for result in found}
    return [
        Run(job, results[job.id, MODEL], results.get((job.id, NATIVE_MODEL)))
        for job in delivered
        if (job.id, MODEL) in results
    ]
