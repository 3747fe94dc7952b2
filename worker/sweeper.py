"""Repairs what a dead process or a lost message leaves behind. Every worker sweeps."""

import threading

import structlog

from store import leases
from store.backends import Backends
from worker.scratch import remove_abandoned

_INTERVAL_S = 2

log = structlog.get_logger()


def sweep(backends: Backends) -> None:
    settings = backends.settings
    folders = list(settings.scratch_dir.glob("*"))
    with backends.database.transaction() as session:
        leases.expire(session, settings.max_attempts)
        overdue = leases.take_overdue(session, settings.lease_s / 2)
        held = leases.held(session)
    for job_id in overdue:
        backends.queue.wake(job_id)
    remove_abandoned(folders, held)
    backends.queue.prune()


def sweep_until(stopping: threading.Event, backends: Backends) -> None:
    while not stopping.is_set():
        try:
            sweep(backends)
        except Exception as error:
            log.warning("A sweep failed; the next will try again", error=str(error))
        stopping.wait(_INTERVAL_S)
