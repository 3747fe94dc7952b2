"""Background threads: periodic tasks that survive their failures, and a deadline for exiting."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from fusewright.store.errors import StoreError
from fusewright.store.logs import cause_of

_STOP_S = 2

log = structlog.get_logger()


@dataclass(frozen=True)
class PeriodicTask:
    name: str
    interval_s: float
    step: Callable[[], None]

    def repeat_until(self, done: threading.Event) -> None:
        """An outage is logged once, not at every try."""
        last_cause = None
        while not done.is_set():
            try:
                self.step()
                last_cause = None
            except Exception as error:
                if (cause := cause_of(error)) != last_cause:
                    is_bug = not isinstance(error, StoreError | OSError)
                    log.warning(f"{self.name} failed", error=cause, exc_info=is_bug)
                last_cause = cause
            done.wait(self.interval_s)


@contextmanager
def repeating(tasks: Iterable[PeriodicTask]) -> Iterator[None]:
    """Each has a thread, so that one that is stuck holds up neither the others nor the exit."""
    done = threading.Event()
    threads = [
        threading.Thread(target=task.repeat_until, args=[done], name=task.name, daemon=True)
        for task in tasks
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join(_STOP_S)


def exit_at_the_latest(seconds: float, after: threading.Event) -> None:
    """A thread that waits for a frozen server cannot be interrupted, and would keep us alive."""

    def watch() -> None:
        after.wait()
        time.sleep(seconds)
        log.error("Exiting while a server has yet to answer. A running job waits for its lease")
        os._exit(1)

    threading.Thread(target=watch, name="exit deadline", daemon=True).start()
