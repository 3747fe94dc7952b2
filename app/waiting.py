"""Following a job, which runs in another process or on another host.

One task polls the database for all who wait, so a waiting request costs no thread, no connection
and no query. They wait on while the database is away.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from fastapi import Request
from sqlalchemy.orm import Session

from app.dependencies import Records
from store import events, jobs
from store.errors import NotFoundError, UnavailableError
from store.tables import Event, Job, Status

_POLL_S = 0.2
# How soon a wait notices that its client has gone.
_LOOK_UP_S = 5


@dataclass(frozen=True)
class _Wish:
    job_id: str
    is_met: Callable[[Status, int], bool]
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class Watcher:
    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._wishes: set[_Wish] = set()
        self._task: asyncio.Task[None] | None = None

    async def until(
        self, request: Request, records: Records, wish: _Wish, seconds: float = float("inf")
    ) -> bool:
        """Whether the wish was met or the job deleted, before any reason to stop waiting."""
        deadline = time.monotonic() + seconds
        self._wishes.add(wish)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll(records))
        try:
            while not wish.granted.is_set():
                left_s = deadline - time.monotonic()
                if left_s <= 0 or await request.is_disconnected():
                    return False
                with suppress(TimeoutError):
                    await asyncio.wait_for(wish.granted.wait(), min(left_s, _LOOK_UP_S))
            return not self._stopping.is_set()
        finally:
            self._wishes.discard(wish)

    async def _poll(self, records: Records) -> None:
        while wishes := list(self._wishes):
            for wish in wishes if self._stopping.is_set() else await _met(records, wishes):
                wish.granted.set()
            await asyncio.sleep(_POLL_S)


async def _met(records: Records, wishes: list[_Wish]) -> list[_Wish]:
    try:
        latest = await records(events.latest, {wish.job_id for wish in wishes})
    except UnavailableError:
        return []
    return [w for w in wishes if w.job_id not in latest or w.is_met(*latest[w.job_id])]


async def job_after(seconds: float, request: Request, records: Records, job: Job) -> Job:
    """The job as soon as it has ended, or as it last stood when the time is up."""
    if seconds and not job.status.is_final:
        wish = _Wish(job.id, lambda status, _: status.is_final)
        await request.app.state.watcher.until(request, records, wish, seconds)
        # An error here would tell the sender of an accepted job that it was not.
        with suppress(UnavailableError):
            return await records(jobs.get, job.id)
    return job


async def follow(
    request: Request, records: Records, job_id: str, last_id: int
) -> AsyncIterator[Event]:
    """The job's events after `last_id`, until it ends or is deleted."""
    wish = _Wish(job_id, lambda status, newest: status.is_final or newest > last_id)
    while True:
        with suppress(UnavailableError):
            is_over, news = await records(_look, job_id, last_id)
            for event in news:
                last_id = event.id
                yield event
            if is_over:
                return
        wish.granted.clear()
        if not await request.app.state.watcher.until(request, records, wish):
            return


def _look(session: Session, job_id: str, last_id: int) -> tuple[bool, list[Event]]:
    """The status is read first, so that the final event cannot slip in between the two."""
    try:
        return jobs.status_of(session, job_id).is_final, events.since(session, job_id, last_id)
    except NotFoundError:
        return True, []
