"""The cores and the memory that this process may use: the machine's, or less in a cgroup.

A container sees all of its host's cores, whatever its quota. A thread for each would be throttled,
and hold buffers of its own.
"""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_SELF = Path("/proc/self")
# OpenBLAS and MKL go by the first unless their own is set, and the tokenizers by the second.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")


def available_cores() -> int:
    return min([_visible_cores(), *_quotas(_SELF)])


def available_memory_bytes() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _groups("memory", _SELF):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_text()))
    return min(limits)


def return_free_memory() -> None:
    """glibc keeps what a closed session freed, and the next one can reuse only some of it."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def hold_libraries_to_the_quota() -> None:
    """Call before they load. They follow the affinity by themselves."""
    if (cores := available_cores()) < _visible_cores():
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(cores))


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _quotas(process: Path) -> list[int]:
    """In whole cores. Version 2 writes "max" for none, and version 1 writes -1."""
    cores = []
    for group in _groups("cpu", process):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                words = [word for name in names for word in (group / name).read_text().split()]
                quota, period = map(int, words)
                cores.append(math.ceil(quota / period) if quota > 0 else 0)
    return [count for count in cores if count]


def _groups(controller: str, process: Path) -> Iterator[Path]:
    """The folders of the process's cgroup and of those above it, whose limits bind it too."""
    try:
        memberships, mounts = (
            os.fsdecode((process / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    rows = (line.split(":", 2) for line in memberships)
    # Version 2 has one hierarchy, which names no controller.
    place_in = {name: Path(place) for _, names, place in rows for name in names.split(",")}
    for mount in mounts:
        _, _, _, root, folder, *_, kind, _, options = mount.split(" ")
        applies = kind == "cgroup2" or (kind == "cgroup" and controller in options.split(","))
        if applies and (place := place_in.get(controller if kind == "cgroup" else "")):
            # A container's mount begins at its own group.
            below = place.relative_to(root) if place.is_relative_to(root) else Path()
            yield from (folder / each for each in (below, *below.parents))
