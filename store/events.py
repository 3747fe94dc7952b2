"""A job's history, which is also its log."""

from typing import Any

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from store.tables import Event, Job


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


def since(session: Session, job_id: str, last_id: int = 0) -> list[Event]:
    newer = select(Event).where(Event.job_id == job_id, Event.id > last_id)
    return list(session.scalars(newer.order_by(Event.id)))


def log_of(session: Session, job_id: str) -> str:
    return "".join(
        f"{event.time:%Y-%m-%dT%H:%M:%SZ} {_place(event):<9} {event.message}\n"
        for event in since(session, job_id)
        if event.message is not None
    )


def _place(event: Event) -> str:
    return event.status if event.status.is_final or event.stage is None else event.stage
