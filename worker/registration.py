"""What a worker says of itself, for `/v1/workers` and for the routing of jobs."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from fusewright.optimizer.process.resources import available_cores
from fusewright.store import workers
from fusewright.store.backends import Backends
from fusewright.store.errors import SetupError, StoreError
from fusewright.store.settings import PREFIX, Settings
from fusewright.store.tables import ANY_CPU, RELEASE_TARGET, now
from fusewright.worker.background import PeriodicTask, repeating
from fusewright.worker.supervisor import child_environment

# In a process of its own, since it loads the runtimes.
_PROBE = (sys.executable, "-P", "-m", "fusewright.optimizer.targets")
_BEATS_PER_LEASE = 6


class _Machine(BaseModel):
    cpu: str
    targets: list[str]
    runtime_versions: list[str]
    platforms: list[str]


def describe_worker(settings: Settings) -> workers.Profile:
    """Raises SetupError."""
    machine = _probe()
    if missing := [each for each in settings.worker_targets if each not in machine.targets]:
        raise SetupError(
            f"{PREFIX}WORKER_TARGETS names '{missing[0]}', but this machine runs only "
            f"{', '.join(machine.targets)}. Install what that target needs, or leave it out."
        )
    targets = list(settings.worker_targets or machine.targets)
    if ANY_CPU in targets:
        targets += [RELEASE_TARGET + version for version in machine.runtime_versions]
    return workers.Profile(
        id=f"{socket.gethostname()}:{os.getpid()}",
        cpu=machine.cpu,
        cores=available_cores(),
        job_memory_mb=settings.job_memory_mb,
        targets=targets,
        version=metadata.version("fusewright"),
        started_at=now(),
        platforms=machine.platforms,
    )


@contextmanager
def registered(backends: Backends, profile: workers.Profile) -> Iterator[None]:
    """Online for as long as the block runs. A worker that dies is offline a lease later."""
    settings = backends.settings

    def announce() -> None:
        with backends.database.transaction() as session:
            workers.announce(session, profile, settings.lease_s)
        if settings.alive_file:
            settings.alive_file.touch()

    try:
        with repeating(
            [PeriodicTask("A heartbeat", settings.lease_s / _BEATS_PER_LEASE, announce)]
        ):
            yield
    finally:
        with suppress(StoreError), backends.database.transaction() as session:
            workers.withdraw(session, profile.id)


def _probe() -> _Machine:
    with TemporaryDirectory() as home:
        environment = child_environment(Path(home))
        probe = subprocess.run(_PROBE, env=environment, cwd=home, capture_output=True, text=True)
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
        raise SetupError(f"Jobs could not run here ({cause}). Install Fusewright again.")
    return _Machine.model_validate_json(probe.stdout.splitlines()[-1])
