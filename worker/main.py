"""A worker process: a Celery consumer that runs one job at a time, and a sweeper."""

import threading
import warnings

import structlog
from celery import signals
from celery.exceptions import SecurityWarning, WorkerShutdown

from store.backends import Backends
from store.queue import RUN_JOB
from worker.runner import Runner
from worker.sweeper import sweep_until

log = structlog.get_logger()


def run_worker(backends: Backends) -> int:
    """Serve until SIGTERM or Ctrl-C, which hand a running job back. Returns the exit status."""
    stopping = threading.Event()
    runner = Runner(backends, stopping)
    celery = backends.queue.celery

    def run_job(job_id: str) -> None:
        runner.run(job_id)

    def stop(**_: object) -> None:
        """Left to itself, Celery would go on taking messages for up to 4 s after the signal."""
        if not stopping.is_set():
            stopping.set()
            raise WorkerShutdown(0)

    celery.task(name=RUN_JOB, shared=False)(run_job)
    signals.worker_ready.connect(lambda **_: log.info("Worker ready"), weak=False)
    signals.worker_shutting_down.connect(stop, weak=False)
    # With a receiver here, Celery leaves our logging as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Its advice to a worker that runs as root names flags that our command does not have.
    warnings.simplefilter("ignore", SecurityWarning)

    # Threads, not prefork: the task must see `stopping`, and obstore hangs after a fork.
    consumer = celery.Worker(
        pool_cls="threads",
        concurrency=1,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    sweeper = threading.Thread(target=sweep_until, args=[stopping, backends], daemon=True)
    sweeper.start()
    try:
        consumer.start()
    finally:
        stopping.set()
    return int(consumer.exitcode or 0)
