"""Spreads NumPy work over the cores, a layer or a tensor at a time.

BLAS is held to one thread meanwhile. Its own threads spin while they wait, which is ruinous on a
busy machine, and their number changes its rounding, which would keep a plan from replaying.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from threadpoolctl import threadpool_limits

from fusewright.optimizer.process.resources import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker holds a few copies of a covariance.
_MAX_WORKERS = 4


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    count = min(available_cores(), _MAX_WORKERS)
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(count) as pool:
        yield pool


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with workers() as pool:
        return list(pool.map(work, items))
