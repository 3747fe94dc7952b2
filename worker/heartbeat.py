"""Keeps a job's lease alive, publishes its progress, and notices when the lease is gone."""

import threading
import time
from collections import defaultdict, deque
from datetime import datetime
from typing import NamedTuple, Self

import structlog

from fusewright.optimizer.process.progress import Progress, Stage
from fusewright.store import leases
from fusewright.store.database import Database
from fusewright.store.errors import StoreError
from fusewright.store.logs import cause_of
from fusewright.store.tables import Event, Status, now

_POLL_S = 0.25
_RENEWALS_PER_LEASE = 6

log = structlog.get_logger()


class _Note(NamedTuple):
    time: datetime
    stage: Stage | None
    progress: float
    message: str | None


class Heartbeat:
    """Has a thread of its own, since copying a large file can outlast a lease."""

    def __init__(self, database: Database, lease: leases.Lease, lease_s: float) -> None:
        self.lost = threading.Event()
        self.stage_seconds: defaultdict[Stage, float] = defaultdict(float)
        self._advanced_at = time.monotonic()
        self._database = database
        self._lease = lease
        self._lease_s = lease_s
        self._renewed_at = time.monotonic()
        self._position: tuple[Stage | None, float] = (None, 0.0)
        self._unsent: deque[_Note] = deque()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._charge_stage()

    def advance(self, progress: Progress) -> None:
        self._charge_stage()
        position = (progress.stage, progress.progress)
        if progress.message is not None or position != self._position:
            self._position = position
            self._unsent.append(_Note(now(), *position, progress.message))

    def log(self, line: str) -> None:
        self._unsent.append(_Note(now(), *self._position, line))

    def beat(self) -> None:
        """Raises StoreError, and keeps what it could not publish for the next time."""
        notes = [self._unsent.popleft() for _ in range(len(self._unsent))]
        try:
            if not self._publish(notes):
                self.lost.set()
        except StoreError:
            self._unsent.extendleft(reversed(notes))
            raise

    def _run(self) -> None:
        was_failing = False
        while not self.lost.is_set() and not self._done.wait(_POLL_S):
            try:
                self.beat()
                was_failing = False
            except Exception as error:
                # The job goes on. If the database stays away for a whole lease, the fence decides.
                if not was_failing:
                    log.warning("Heartbeats fail", job=self._lease.job_id, error=cause_of(error))
                was_failing = True

    def _charge_stage(self) -> None:
        before, self._advanced_at = self._advanced_at, time.monotonic()
        if stage := self._position[0]:
            self.stage_seconds[stage] += self._advanced_at - before

    def _publish(self, notes: list[_Note]) -> bool:
        started = time.monotonic()
        is_due = started - self._renewed_at > self._lease_s / _RENEWALS_PER_LEASE
        events = [
            Event(job_id=self._lease.job_id, status=Status.RUNNING, **note._asdict())
            for note in notes
        ]
        with self._database.transaction() as session:
            if not (events or is_due):
                return leases.is_held(session, self._lease)
            held = leases.renew(session, self._lease, self._lease_s, events)
        self._renewed_at = started
        return held
