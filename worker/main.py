"""A worker process: a Celery consumer that runs one job at a time, and its chores."""

import threading
import warnings

import structlog
from celery import signals
from celery.exceptions import SecurityWarning, WorkerShutdown

from store.backends import Backends
from store.errors import StoreError
from store.logs import cause_of
from store.queue import RUN_JOB, queue_of
from store.workers import Profile
from worker.chores import doing
from worker.presence import present
from worker.runner import Runner
from worker.supervisor import hide_from_children
from worker.sweeper import cleaning, sweeping
from worker.webhooks import sending_webhooks

log = structlog.get_logger()


def run_worker(backends: Backends, profile: Profile) -> int:
    """Serve until SIGTERM or Ctrl-C, which hand a running job back. Returns the exit status."""
    hide_from_children()
    stopping = threading.Event()
    runner = Runner(backends, profile, stopping)
    celery = backends.queue.celery

    def run_job(_job_id: str) -> None:
        """Whichever job it is for, the oldest goes first, so a lost wake-up costs no place."""
        try:
            while runner.run_next():
                pass
        except StoreError as error:
            log.warning("A job waits for its next wake-up or lease", error=cause_of(error))

    def stop(**_: object) -> None:
        """Left to itself, Celery would go on taking messages for up to 4 s after the signal."""
        if not stopping.is_set():
            stopping.set()
            raise WorkerShutdown(0)

    ready = {"worker": profile.id, "targets": profile.targets}
    celery.task(name=RUN_JOB, shared=False)(run_job)
    signals.worker_ready.connect(lambda **_: log.info("Worker ready", **ready), weak=False)
    signals.worker_shutting_down.connect(stop, weak=False)
    # With a receiver here, Celery leaves our logging as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Its advice to a worker that runs as root names flags that our command does not have.
    warnings.simplefilter("ignore", SecurityWarning)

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
    chores = [sweeping(backends), cleaning(backends), sending_webhooks(backends)]
    with present(backends, profile), doing(chores):
        try:
            consumer.start()
        finally:
            stopping.set()
    return int(consumer.exitcode or 0)
