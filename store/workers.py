"""The workers that have announced themselves, and which of them gets a job."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.orm import Session

from fusewright.store.database import clock, insert_into
from fusewright.store.tables import ANY_CPU, RELEASE_TARGET, Job, Status
from fusewright.store.tables import Worker as WorkerRow

_FORGOTTEN_AFTER_S = 24 * 3600


@dataclass(frozen=True)
class Profile:
    """What a worker says of itself."""

    id: str
    cpu: str
    cores: int
    job_memory_mb: int
    targets: list[str]
    """With one for each release of ONNX Runtime that it offers."""
    version: str
    started_at: datetime
    platforms: list[str] = field(default_factory=list)


class Worker(BaseModel):
    id: str = Field(description="Its host and process")
    status: Literal["idle", "busy", "offline"]
    job_id: str | None
    cpu: str
    cores: int
    job_memory_mb: int
    targets: list[str] = Field(description="Those that it runs on real hardware")
    runtime_versions: list[str] = Field(
        [], description="The releases of ONNX Runtime that it offers"
    )
    platforms: list[str] = Field([], description="Those that it has a kernel library for")
    version: str
    started_at: datetime
    heartbeat_at: datetime


def announce(session: Session, profile: Profile, valid_for_s: float) -> None:
    """The heartbeat of a worker, whether or not it has a job."""
    awaited_until = clock(session, 2 * valid_for_s)
    if not _is_anyone_online(session):
        # All were away, as in a backup or an outage. The first one back waits for the others.
        session.execute(update(WorkerRow).values(awaited_until=awaited_until))
    values = asdict(profile) | {
        "heartbeat_at": clock(session),
        "online_until": clock(session, valid_for_s),
        "awaited_until": awaited_until,
        "stopped_at": None,
    }
    row = insert_into(session, WorkerRow).values(values)
    session.execute(row.on_conflict_do_update(index_elements=["id"], set_=values))


def withdraw(session: Session, worker_id: str) -> None:
    session.execute(
        update(WorkerRow).where(WorkerRow.id == worker_id).values(stopped_at=clock(session))
    )


def forget_offline(session: Session) -> None:
    session.execute(
        delete(WorkerRow).where(WorkerRow.online_until < clock(session, -_FORGOTTEN_AFTER_S))
    )


def every(session: Session) -> list[Worker]:
    """Those that are online come first."""
    running = select(Job.worker, Job.id).where(Job.status == Status.RUNNING)
    job_of = dict(session.execute(running).all())
    is_offline = WorkerRow.online_until <= clock(session)
    listed = select(WorkerRow, is_offline).where(WorkerRow.stopped_at.is_(None))
    found = []
    for row, offline in session.execute(listed.order_by(is_offline, WorkerRow.id)):
        job_id = job_of.get(row.id)
        status = "offline" if offline else "busy" if job_id else "idle"
        releases = [each for each in row.targets if each.startswith(RELEASE_TARGET)]
        derived = {
            "status": status,
            "job_id": job_id,
            "targets": [each for each in row.targets if each not in releases],
            "runtime_versions": [each.removeprefix(RELEASE_TARGET) for each in releases],
        }
        found.append(Worker.model_validate(vars(row) | derived))
    return found


def online_targets(session: Session) -> set[str]:
    """With those of a worker that has only just gone, since it may be restarting."""
    return {target for targets in _targets_by_worker(session) for target in targets}


def idle_targets(session: Session) -> set[str]:
    """Of the workers that a wake-up would reach. A busy one looks for its next job unasked."""
    is_busy = exists().where(Job.status == Status.RUNNING, Job.worker == WorkerRow.id)
    is_online = WorkerRow.stopped_at.is_(None) & (WorkerRow.online_until > clock(session))
    idle = session.scalars(select(WorkerRow.targets).where(is_online, ~is_busy))
    return {target for targets in idle for target in targets}


def route(target: str, real_hardware: bool, online: Collection[str]) -> str | None:
    """The target whose workers get a job. None while it must wait for one to come online."""
    if target == ANY_CPU or target in online:
        return target
    return None if real_hardware else ANY_CPU


def routed_to(session: Session, targets: Collection[str]) -> ColumnElement[bool]:
    """The jobs that `route` gives to a worker with these targets."""
    own = Job.target.in_(targets)
    # Who else is online is known only once `announce` has run after an outage.
    if ANY_CPU not in targets or not _is_anyone_online(session):
        return own
    return own | (~Job.real_hardware & Job.target.not_in(online_targets(session)))


def competing_with(session: Session, job: Job) -> ColumnElement[bool]:
    """The jobs that go to the same workers as this one."""
    wanted = route(job.target, job.real_hardware, online_targets(session)) or job.target
    takers = [targets for targets in _targets_by_worker(session) if wanted in targets]
    return routed_to(session, {wanted}.union(*takers))


def _targets_by_worker(session: Session) -> list[list[str]]:
    awaited = select(WorkerRow.targets).where(WorkerRow.awaited_until > clock(session))
    return list(session.scalars(awaited))


def _is_anyone_online(session: Session) -> bool:
    return bool(session.scalar(select(exists().where(WorkerRow.online_until > clock(session)))))
