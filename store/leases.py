"""The workers' side of a job's life.

    queued --claim--> running --succeed, fail--> succeeded, failed
       ^                 |
       +-- hand_back, ---+--> failed, once `max_attempts` are used up
           try_again, expire

Every step is one conditional UPDATE. Those of a worker hold only while the job is running under
that worker's fence, so one that was cancelled, or paused beyond its lease, writes nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, and_, or_, select, update
from sqlalchemy.orm import Session

from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.report import Report
from fusewright.store import blob_gc, counters, workers
from fusewright.store.database import clock
from fusewright.store.events import end, transition
from fusewright.store.measurements import rows_of
from fusewright.store.tables import Artifact, Event, Job, Status

# Only the head of the queue is woken again, so that a backlog does not flood the broker.
_QUEUE_HEAD = 16


class Restart(StrEnum):
    """Why a job that had started is queued again."""

    CRASH = "child_crashed"
    SILENCE = "worker_silent"
    STOP = "worker_stopped"


@dataclass(frozen=True)
class Lease:
    job_id: str
    fence: int

    @property
    def holds(self) -> ColumnElement[bool]:
        return and_(Job.id == self.job_id, Job.status == Status.RUNNING, Job.fence == self.fence)


def claim(session: Session, job_id: str, worker: str, seconds: float) -> Lease | None:
    """None if the job is not queued: another worker has it, or it ended or was deleted."""
    claimed = transition(
        session,
        job_id,
        Job.status == Status.QUEUED,
        f"Started on {worker}",
        status=Status.RUNNING,
        worker=worker,
        started_at=clock(session),
        lease_expires_at=clock(session, seconds),
        attempts=Job.attempts + 1,
        fence=Job.fence + 1,
    )
    if not claimed:
        return None
    return Lease(job_id, session.scalars(select(Job.fence).where(Job.id == job_id)).one())


def claim_oldest(
    session: Session, worker: str, targets: Collection[str], seconds: float
) -> Lease | None:
    """None if no job is queued for a worker with these targets."""
    fitting = select(Job.id).where(Job.status == Status.QUEUED, workers.routed_to(session, targets))
    while job_id := session.scalar(fitting.order_by(Job.created_at).limit(1)):
        if lease := claim(session, job_id, worker, seconds):
            return lease
    return None


def renew(session: Session, lease: Lease, seconds: float, events: Sequence[Event] = ()) -> bool:
    """The heartbeat, with what has happened since the last. False if the lease is lost."""
    renewal = update(Job).where(lease.holds).values(lease_expires_at=clock(session, seconds))
    if events:
        renewal = renewal.values(stage=events[-1].stage, progress=events[-1].progress)
    if session.scalar(renewal.returning(Job.id)) is None:
        return False
    session.add_all(events)
    return True


def is_held(session: Session, lease: Lease) -> bool:
    return session.scalar(select(Job.id).where(lease.holds)) is not None


def succeed(session: Session, lease: Lease, report: Report, artifacts: list[Artifact]) -> bool:
    held = end(
        session,
        lease.job_id,
        lease.holds,
        Status.SUCCEEDED,
        report.verdict,
        progress=1.0,
        verdict=report.verdict,
        summary=report.summary.model_dump(mode="json"),
        gate=report.gate.model_dump(mode="json"),
        gate_passed=report.gate.passed,
    )
    if held:
        blob_gc.confirm(session, (row.sha256 for row in artifacts if row.bundle_format is None))
        session.add_all([*artifacts, *rows_of(lease.job_id, report)])
    return held


def fail(session: Session, lease: Lease, code: ErrorCode, message: str) -> bool:
    return _fail(session, lease.job_id, lease.holds, code, message)


def try_again(session: Session, lease: Lease, cause: str) -> bool:
    """After a crash, which may have come from outside."""
    message = f"{cause} The job is queued again"
    return _requeue(session, lease.job_id, lease.holds, Restart.CRASH, message)


def hand_back(session: Session, lease: Lease) -> bool:
    """For a worker that is told to stop. It is not the job's fault, so it costs no attempt."""
    message = "The worker is stopping, so the job is queued again"
    return _requeue(
        session, lease.job_id, lease.holds, Restart.STOP, message, attempts=Job.attempts - 1
    )


def expire(session: Session, max_attempts: int) -> list[str]:
    """Take their jobs from workers that have fallen silent. Returns the jobs' ids."""
    expired = and_(Job.status == Status.RUNNING, Job.lease_expires_at < clock(session))
    silent = select(Job.id, Job.attempts).where(expired).order_by(Job.id)
    taken = session.execute(silent.with_for_update(skip_locked=True)).all()
    for job_id, attempts in taken:
        if attempts < max_attempts:
            message = "The worker fell silent, so the job is queued again"
            _requeue(session, job_id, expired, Restart.SILENCE, message)
        else:
            message = (
                f"The job's worker died, on the last of {attempts} attempts. See the worker's log, "
                "check that its host has enough memory, and retry the job."
            )
            _fail(session, job_id, expired, ErrorCode.CRASHED, message)
    return [job_id for job_id, _ in taken]


def take_overdue(session: Session, seconds: float) -> dict[str, str]:
    """The queued jobs whose wake-up may be lost, with their routes. The caller sends new ones."""
    overdue = or_(Job.woken_at.is_(None), Job.woken_at < clock(session, -seconds))
    queued = select(Job.id, overdue).where(Job.status == Status.QUEUED).order_by(Job.created_at)
    routes: dict[str, str] = {}
    # Wake-ups that no worker reads would pile up.
    for target in sorted(workers.idle_targets(session)):
        head = queued.where(workers.routed_to(session, [target])).limit(_QUEUE_HEAD)
        routes |= {job_id: target for job_id, is_due in session.execute(head) if is_due}
    if routes:
        session.execute(update(Job).where(Job.id.in_(routes)).values(woken_at=clock(session)))
    return routes


def held(session: Session) -> set[Lease]:
    running = select(Job.id, Job.fence).where(Job.status == Status.RUNNING)
    return {Lease(job_id, fence) for job_id, fence in session.execute(running)}


def _requeue(
    session: Session,
    job_id: str,
    condition: ColumnElement[bool],
    reason: Restart,
    message: str,
    **changes: Any,
) -> bool:
    forgotten = dict.fromkeys(["stage", "worker", "started_at", "lease_expires_at", "woken_at"])
    changes |= {"status": Status.QUEUED, "progress": 0.0, **forgotten}
    requeued = transition(session, job_id, condition, message, **changes)
    if requeued:
        counters.add(session, counters.Counted.RESTARTS, reason)
    return requeued


def _fail(
    session: Session, job_id: str, condition: ColumnElement[bool], code: ErrorCode, message: str
) -> bool:
    error = {"error_code": code, "error_message": message}
    failed = end(session, job_id, condition, Status.FAILED, f"{code}: {message}", **error)
    if failed:
        counters.add(session, counters.Counted.FAILURES, code)
    return failed
