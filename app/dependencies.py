"""What handlers ask FastAPI for.

A session is not among them. A handler opens its own, so that it commits before the response is
sent, and holds no connection while it waits for a thread or for its client.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Annotated, Concatenate, ParamSpec, TypeVar

import anyio
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from fusewright.store import blob_gc
from fusewright.store.backends import Backends

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_SMALL_BYTES = 5 << 20


async def _backends(request: Request) -> Backends:
    backends: Backends = request.app.state.backends
    return backends


TheBackends = Annotated[Backends, Depends(_backends)]


class _Records:
    def __init__(self, transaction: Callable[[], AbstractContextManager[Session]]) -> None:
        self._transaction = transaction

    async def __call__(
        self,
        step: Callable[Concatenate[Session, Arguments], Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value:
        """Run a function of the store in one transaction, off the event loop."""

        def run() -> Value:
            with self._transaction() as session:
                return step(session, *args, **kwargs)

        return await run_in_threadpool(run)


async def _records(backends: TheBackends) -> _Records:
    return _Records(backends.database.transaction)


async def _removals(backends: TheBackends) -> _Records:
    return _Records(lambda: blob_gc.making_room(backends))


Records = Annotated[_Records, Depends(_records)]
Removals = Annotated[_Records, Depends(_removals)]
"""For cancelling and deleting, which must work on a full disk."""


async def run_storing(request: Request, step: Callable[[], Value], size: float = math.inf) -> Value:
    """Storing large files is slow, so it has a few threads of its own and holds nothing else up."""
    limiter = request.app.state.storing if size > _SMALL_BYTES else None
    return await anyio.to_thread.run_sync(step, limiter=limiter)
