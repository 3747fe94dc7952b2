"""Following a job, which runs in another process or on another host.

One task polls the database for all who wait, so a waiting request costs no thread, no connection
and no query. They wait on while the database is away, but not once their key is revoked.
"""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from fastapi import Request
from sqlalchemy.orm import Session

from fusewright.app.dependencies import Records
from fusewright.store import events, jobs, keys, views
from fusewright.store.errors import NotFoundError, StoreError, UnavailableError
from fusewright.store.roster import Roster
from fusewright.store.tables import Event, Job, Status

_POLL_S = 0.2
# How soon a wait notices that its client has gone.
_LOOK_UP_S = 5

# Of a job's status and the id of its last event.
_Condition = Callable[[Status, int], bool]


@dataclass(frozen=True)
class _Wait:
    job_id: str
    key_id: str | None
    is_met: _Condition
    outcome: asyncio.Future[bool] = field(default_factory=asyncio.Future)


class Watcher:
    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._waits: set[_Wait] = set()
        self._task: asyncio.Task[None] | None = None

    async def until(
        self,
        request: Request,
        records: Records,
        job_id: str,
        is_met: _Condition,
        seconds: float = math.inf,
    ) -> bool:
        """Whether that was met or the job deleted, before any reason to stop waiting."""
        deadline = time.monotonic() + seconds
        wait = _Wait(job_id, getattr(request.state, "key_id", None), is_met)
        self._waits.add(wait)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll(records))
        try:
            while not wait.outcome.done():
                left_s = deadline - time.monotonic()
                if left_s <= 0 or await request.is_disconnected():
                    return False
                await asyncio.wait([wait.outcome], timeout=min(left_s, _LOOK_UP_S))
            return wait.outcome.result()
        finally:
            self._waits.discard(wait)

    async def _poll(self, records: Records) -> None:
        while waits := list(self._waits):
            with suppress(StoreError):
                is_stopping = self._stopping.is_set()
                over = dict.fromkeys(waits, False) if is_stopping else await records(_over, waits)
                for wait, outcome in over.items():
                    self._waits.discard(wait)
                    wait.outcome.set_result(outcome)
            await asyncio.sleep(_POLL_S)


def _over(session: Session, waits: list[_Wait]) -> dict[_Wait, bool]:
    """Those that need wait no longer, each with what `Watcher.until` returns."""
    latest = events.latest(session, {wait.job_id for wait in waits})
    revoked = keys.revoked_among(session, {wait.key_id for wait in waits if wait.key_id})
    met = {w: True for w in waits if w.job_id not in latest or w.is_met(*latest[w.job_id])}
    return met | {wait: False for wait in waits if wait.key_id in revoked}


async def job_after(seconds: float, request: Request, records: Records, job: Job) -> views.Job:
    """The job as soon as it has ended, or as it last stood when the wait is over."""
    roster = None
    # An error here would tell the sender of an accepted job that it was not.
    with suppress(UnavailableError):
        if seconds and not job.status.is_final:
            watcher: Watcher = request.app.state.watcher
            await watcher.until(request, records, job.id, lambda now, _: now.is_final, seconds)
            job = await records(jobs.get, job.id)
        if job.status == Status.QUEUED:
            roster = await records(Roster.read)
    return views.Job.of(job, roster)


async def follow(
    request: Request, records: Records, job_id: str, last_id: int
) -> AsyncIterator[Event]:
    """The job's events after `last_id`, until it ends or is deleted."""

    def has_news(status: Status, newest_id: int) -> bool:
        return status.is_final or newest_id > last_id

    watcher: Watcher = request.app.state.watcher
    while True:
        with suppress(UnavailableError):
            is_over, news = await records(_look, job_id, last_id)
            for event in news:
                last_id = event.id
                yield event
            if is_over:
                return
        if not await watcher.until(request, records, job_id, has_news):
            return


def _look(session: Session, job_id: str, last_id: int) -> tuple[bool, list[Event]]:
    """The status is read first, so that the final event cannot slip in between the two."""
    try:
        return jobs.status_of(session, job_id).is_final, events.since(session, job_id, last_id)
    except NotFoundError:
        return True, []
