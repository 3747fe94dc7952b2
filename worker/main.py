"""A worker process: a Celery consumer that runs one job at a time, and its periodic tasks."""

import threading
import warnings
from collections.abc import Callable

import structlog
from celery import signals
from celery.apps import worker as celery_worker
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning, WorkerShutdown

from fusewright.store.backends import Backends
from fusewright.store.errors import StoreError
from fusewright.store.logs import cause_of
from fusewright.store.queue import RUN_JOB, queue_of
from fusewright.store.workers import Profile
from fusewright.worker.background import PeriodicTask, exit_at_the_latest, repeating
from fusewright.worker.registration import registered
from fusewright.worker.runner import JobRunner
from fusewright.worker.supervisor import hide_from_children
from fusewright.worker.sweeper import clean, sweeping
from fusewright.worker.webhooks import send_due

_STOP_S = 9
_BROKER_CHECK_S = 5
_CLEAN_S = 60
_WEBHOOKS_S = 1

log = structlog.get_logger()


def run_worker(backends: Backends, profile: Profile) -> int:
    """Serve until SIGTERM or Ctrl-C, which hand a running job back. Returns the exit status."""
    hide_from_children()
    stopping, working = threading.Event(), threading.Lock()
    exit_at_the_latest(_STOP_S, after=stopping)
    runner = JobRunner(backends, profile, stopping)

    def work() -> None:
        """Whichever job a wake-up is for, the oldest goes first, so a lost one costs no place."""
        try:
            with working:
                while runner.run_next():
                    pass
        except StoreError as error:
            log.warning("Jobs wait for their next wake-up", error=cause_of(error))

    def work_without_the_broker() -> None:
        if not backends.queue.is_up():
            work()

    clean_s = min(_CLEAN_S, backends.settings.blob_grace_s)
    tasks = [
        sweeping(backends),
        PeriodicTask("Cleaning", clean_s, lambda: clean(backends)),
        PeriodicTask("Sending webhooks", _WEBHOOKS_S, lambda: send_due(backends)),
        PeriodicTask("Looking for work", _BROKER_CHECK_S, work_without_the_broker),
    ]
    backends.queue.declare(profile.targets)
    with registered(backends, profile), repeating(tasks):
        try:
            return _consume(backends, profile, work, stopping)
        finally:
            stopping.set()
            with working:
                log.info("Worker stopped")


def _consume(
    backends: Backends, profile: Profile, work: Callable[[], None], stopping: threading.Event
) -> int:
    def run_job(_job_id: str) -> None:
        work()

    def stop(**_: object) -> None:
        """Left to itself, Celery would go on taking messages for up to 4 s after the signal."""
        if not stopping.is_set():
            stopping.set()
            raise WorkerShutdown(0)

    def say_ready(**_: object) -> None:
        log.info("Worker ready", worker=profile.id, targets=profile.targets)

    celery = backends.queue.celery
    celery.task(name=RUN_JOB, shared=False)(run_job)
    signals.worker_ready.connect(say_ready, weak=False)
    signals.worker_shutting_down.connect(stop, weak=False)
    _silence_celery()
    # Threads, not prefork: the task must see `stopping`, and obstore hangs after a fork.
    consumer = celery.Worker(
        pool_cls="threads",
        concurrency=1,
        queues=list(map(queue_of, profile.targets)),
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    consumer.start()
    return int(consumer.exitcode or 0)


def _silence_celery() -> None:
    """It would print past our log, about flags and kinds of shutdown that we do not have."""
    # With a receiver here, it leaves our logging as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    celery_worker.safe_say = lambda *_, **__: None
    for kind in (SecurityWarning, CPendingDeprecationWarning):
        warnings.simplefilter("ignore", kind)
