"""Work that is repeated in the background, and that survives its own failures."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from fusewright.store.errors import StoreError
from fusewright.store.logs import cause_of

_STOP_S = 2

log = structlog.get_logger()


@dataclass(frozen=True)
class Chore:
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
def doing(chores: Iterable[Chore]) -> Iterator[None]:
    """Each has a thread, so that one that is stuck holds up neither the others nor the exit."""
    done = threading.Event()
    threads = [
        threading.Thread(target=chore.repeat_until, args=[done], name=chore.name, daemon=True)
        for chore in chores
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join(_STOP_S)
