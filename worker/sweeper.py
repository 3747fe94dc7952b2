"""Repairs what a dead process or a lost message leaves behind, and clears old data away.

Any number of processes may do both at once.
"""

import math
import time

import structlog

from fusewright.store import blob_gc, leases, retention, workers
from fusewright.store.backends import Backends
from fusewright.worker.background import PeriodicTask
from fusewright.worker.scratch import remove_abandoned

_SWEEP_INTERVAL_S = 2
_RENEWAL_S = 4

log = structlog.get_logger()


def sweeping(backends: Backends) -> PeriodicTask:
    last_end, expire_from = -math.inf, 0.0

    def step() -> None:
        """After the database was away, live workers get a moment to renew their leases."""
        nonlocal last_end, expire_from
        backends.database.check()
        if time.monotonic() - last_end > 1.5 * _SWEEP_INTERVAL_S:
            expire_from = time.monotonic() + _RENEWAL_S
        try:
            sweep(backends, expire=time.monotonic() >= expire_from)
        finally:
            last_end = time.monotonic()

    return PeriodicTask("A sweep", _SWEEP_INTERVAL_S, step)


def sweep(backends: Backends, expire: bool = True) -> None:
    settings = backends.settings
    folders = list(settings.scratch_dir.glob("*"))
    with backends.database.transaction() as session:
        expired = leases.expire(session, settings.max_attempts) if expire else []
        overdue = leases.take_overdue(session, settings.lease_s / 2)
        held = leases.held(session)
    for job_id in expired:
        log.warning("Lease ran out", job=job_id)
    for job_id, target in overdue.items():
        if not backends.queue.wake(job_id, target):
            break
    remove_abandoned(folders, held)
    backends.queue.prune()
    if backends.database.reserve:
        backends.database.reserve.refill()


def clean(backends: Backends) -> None:
    days = backends.settings.retention_days
    records = retention.enforce(backends.database, days) if days else 0
    with backends.database.transaction() as session:
        workers.forget_offline(session)
    blobs = blob_gc.collect(backends)
    if records or blobs:
        log.info("Cleaned up", records=records, blobs=blobs)
