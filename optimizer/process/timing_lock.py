"""Keeps the other jobs of a host quiet while one is timing.

The one that times holds a lock on a file that they all know. The others look at it before each run
of a model and each step of progress, and wait. Until `share` is called, nothing waits.
"""

import fcntl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_POLL_S = 0.02
# Longer than any one timing. A holder that is frozen must not stop the whole host.
_PATIENCE_S = 180.0


class TimingLock:
    def __init__(self) -> None:
        self.waited_s = 0.0
        self._lock_file: Path | None = None
        self._is_timing = False
        self._gave_up = False
        self._one_thread = threading.Lock()

    def share(self, lock_file: Path) -> None:
        self._lock_file = lock_file

    def wait(self) -> None:
        """Return once no other job is timing."""
        if self._lock_file and not self._is_timing:
            with self._lock_file.open("a") as file:
                self._take(file, fcntl.LOCK_SH)

    @contextmanager
    def timing(self) -> Iterator[None]:
        if not self._lock_file or self._is_timing:
            yield
            return
        with self._lock_file.open("a") as file:
            self._take(file, fcntl.LOCK_EX)
            self._is_timing = True
            try:
                yield
            finally:
                self._is_timing = False

    def _take(self, file: IO[str], mode: int) -> None:
        with self._one_thread:
            started = time.monotonic()
            while not (taken := _try_lock(file, mode)):
                if self._gave_up or time.monotonic() - started > _PATIENCE_S:
                    break
                time.sleep(_POLL_S)
            self._gave_up = not taken
            self.waited_s += time.monotonic() - started


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


TIMING_LOCK = TimingLock()
