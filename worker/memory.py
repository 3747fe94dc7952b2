"""The memory that a job really uses.

A limit of the kernel's, such as RLIMIT_DATA, would count what is only reserved: BLAS alone reserves
80 MB a thread. Mapped files do not count here either, since the system can drop their pages.
"""

import time
from contextlib import suppress

import psutil

# Finding a process's children means reading all of /proc.
_RESCAN_S = 1


class MemoryGauge:
    """Of a process and those that it has started."""

    def __init__(self, pid: int) -> None:
        self._processes = [psutil.Process(pid)]
        self._counted_at = time.monotonic()

    def read_mb(self) -> int:
        if time.monotonic() - self._counted_at > _RESCAN_S:
            self._counted_at = time.monotonic()
            with suppress(psutil.Error):
                self._processes[1:] = self._processes[0].children(recursive=True)
        return sum(map(_private_bytes, self._processes)) >> 20


def _private_bytes(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return memory.rss - getattr(memory, "shared", 0)  # Only Linux tells the two apart.
