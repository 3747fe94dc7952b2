"""Spreads work over the cores, a sample, a layer or a tensor at a time.

That gains more than a runtime's threads within one sample, which wait for each other after every
node. On a busy machine they wait most of the time.

BLAS is held to one thread meanwhile. Its own threads spin while they wait, and their number changes
its rounding, which would keep a plan from replaying.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  It has a BLAS of its own, which the controller must find.
from threadpoolctl import ThreadpoolController

from fusewright.optimizer.process.resources import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker holds a sample's activations, or a few copies of a covariance.
_MAX_WORKERS = 4


def worker_count() -> int:
    return min(available_cores(), _MAX_WORKERS)


def threads_per_worker() -> int:
    """For a session that all workers run at once. Its pool is shared, and each caller joins in."""
    return available_cores() - worker_count() + 1


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    with _libraries().limit(limits=1, user_api="blas"), _pool() as pool:
        yield pool


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with workers() as pool:
        return list(pool.map(work, items))


def map_ahead(work: Callable[..., Result], *arguments: Iterable[Any]) -> Iterator[Result]:
    """As `map`, with the workers a few items ahead of the reader, so that memory stays flat."""
    count = worker_count()
    started: deque[Future[Result]] = deque()
    with _pool() as pool:
        for each in zip(*arguments, strict=False):
            started.append(pool.submit(work, *each))
            if len(started) > count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def _pool() -> ThreadPoolExecutor:
    """A new thread would not know the caller's context, such as the job's time budget."""
    context = copy_context()

    def inherit() -> None:
        for variable, value in context.items():
            variable.set(value)

    return ThreadPoolExecutor(worker_count(), initializer=inherit)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
