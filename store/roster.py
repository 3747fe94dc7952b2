"""Who is at work just now, and so why a queued job does not start."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from fusewright.store import workers
from fusewright.store.database import clock
from fusewright.store.tables import ANY_CPU, RELEASE_TARGET, Job, Worker

_START_ONE = "Start one with `fusewright worker`, and the job begins by itself."


@dataclass(frozen=True)
class Roster:
    """Each is a set of targets, and holds the one before it."""

    answering: Set[str]
    online: Set[str]
    awaited: Set[str]

    @classmethod
    def read(cls, session: Session) -> Self:
        time = clock(session)
        listed = select(Worker).where(Worker.stopped_at.is_(None), Worker.online_until > time)
        online = session.scalars(listed.execution_options(populate_existing=True)).all()
        # Halfway to being offline, it has missed two heartbeats.
        answering = [x for x in online if time - x.heartbeat_at < x.online_until - time]
        return cls(
            {target for each in answering for target in each.targets},
            {target for each in online for target in each.targets},
            workers.online_targets(session),
        )

    def route(self, job: Job) -> str | None:
        return workers.route(job.target, job.real_hardware, self.awaited)

    def serves(self, job: Job) -> bool:
        return self.route(job) in self.online

    def why_waiting(self, job: Job) -> str | None:
        """None where it only waits for its turn."""
        route, target = self.route(job), job.target
        if route in self.answering:
            return None
        if route in self.online:
            return "Its worker has stopped answering. Check that worker's process and its log."
        if target.startswith(RELEASE_TARGET):
            version = target.removeprefix(RELEASE_TARGET)
            return (
                f"No worker with ONNX Runtime {version} is online. Run `fusewright runtimes "
                f"install {version}` on a worker's machine, and start that worker again."
            )
        if job.real_hardware and target != ANY_CPU:
            return (
                f"No worker with real {target} hardware is online. {_START_ONE} "
                "Without the option `real_hardware`, a stand-in would judge its accuracy."
            )
        if not self.online:
            return f"No worker is online. {_START_ONE}"
        if route == ANY_CPU:
            return f"No worker that takes the target cpu is online. {_START_ONE}"
        return (
            f"The worker for {target} has just gone. "
            "If it does not come back shortly, the job runs on a stand-in."
        )
