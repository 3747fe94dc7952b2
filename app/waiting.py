"""Following a job. The database is polled, since the job runs in another process or on another
host, and a request that waits holds neither a thread nor a connection."""

import asyncio
import time
from collections.abc import AsyncIterator

from fastapi import Request
from sqlalchemy.orm import Session

from app.dependencies import Records
from store import events, jobs
from store.errors import NotFoundError
from store.tables import Event, Job

_POLL_S = 0.2


async def job_after(seconds: float, request: Request, records: Records, job_id: str) -> Job:
    """The job as soon as it has ended, or as it stands when the time is up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not _server_is_stopping(request):
        if (await records(jobs.status_of, job_id)).is_final or await request.is_disconnected():
            break
        await asyncio.sleep(min(_POLL_S, deadline - time.monotonic()))
    return await records(jobs.get, job_id)


async def follow(
    request: Request, records: Records, job_id: str, last_id: int
) -> AsyncIterator[Event]:
    """The job's events after `last_id`, until it ends or is deleted."""
    while True:
        is_over, news = await records(_look, job_id, last_id)
        for event in news:
            last_id = event.id
            yield event
        if is_over or _server_is_stopping(request):
            return
        await asyncio.sleep(_POLL_S)


def _look(session: Session, job_id: str, last_id: int) -> tuple[bool, list[Event]]:
    """The status is read first, so that the final event cannot slip in between the two."""
    try:
        return jobs.status_of(session, job_id).is_final, events.since(session, job_id, last_id)
    except NotFoundError:
        return True, []


def _server_is_stopping(request: Request) -> bool:
    return bool(request.app.state.stopping.is_set())
