"""A job's history, which is also its log."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from fusewright.optimizer.text import printable
from fusewright.store import counters
from fusewright.store.database import clock
from fusewright.store.tables import Event, Job, Status


def transition(
    session: Session, job_id: str, condition: ColumnElement[bool], message: str, **changes: Any
) -> bool:
    """Change a job if `condition` still holds, and record that. Says whether it did.

    The update locks the job's row, so its events commit in the order of their ids.
    """
    change = update(Job).where(Job.id == job_id, condition).values(changes)
    job = session.execute(change.returning(Job.status, Job.stage, Job.progress)).one_or_none()
    if job is not None:
        session.add(Event(job_id=job_id, message=message, **job._asdict()))
    return job is not None


def end(
    session: Session,
    job_id: str,
    condition: ColumnElement[bool],
    status: Status,
    message: str,
    **changes: Any,
) -> bool:
    """The one way to a final status."""
    changes |= {"status": status, "finished_at": clock(session), "lease_expires_at": None}
    ended = transition(session, job_id, condition, message, **changes)
    if ended:
        counters.add(session, counters.Counted.ENDINGS, status)
    return ended


def latest(session: Session, job_ids: Collection[str]) -> dict[str, tuple[Status, int]]:
    """Each job's status and the id of its last event, in one query. A deleted job is missing."""
    last = select(func.max(Event.id)).where(Event.job_id == Job.id).scalar_subquery()
    found = session.execute(select(Job.id, Job.status, last).where(Job.id.in_(job_ids)))
    return {job_id: (status, last_id) for job_id, status, last_id in found}


def since(session: Session, job_id: str, last_id: int = 0) -> list[Event]:
    newer = select(Event).where(Event.job_id == job_id, Event.id > last_id)
    return list(session.scalars(newer.order_by(Event.id)))


def log_of(session: Session, job_id: str) -> str:
    return "".join(
        f"{event.time:%Y-%m-%dT%H:%M:%SZ} {event.place:<9} {printable(event.message)}\n"
        for event in since(session, job_id)
        if event.message is not None
    )
