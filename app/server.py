"""Listens, and serves the application until it is told to stop."""

import errno
import gc
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn
from fastapi import FastAPI

from fusewright.store import keys
from fusewright.store.database import Database
from fusewright.store.errors import SetupError

# Uploads and downloads that are under way get this long.
_GRACE_S = 3


def require_a_key(database: Database, host: str) -> None:
    """Raises SetupError."""
    with database.transaction() as session:
        if not keys.ever_created(session):
            raise SetupError(
                f"Refusing to listen on '{host}': there is no key yet, so anyone who reached the "
                "service could use it. Run `fusewright keys create NAME` first, or use 127.0.0.1."
            )
    database.engine.dispose()


def listen(host: str, port: int) -> socket.socket:
    """Take the port before anything else starts. Raises SetupError."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"Port {port} is already in use on {host}. "
                "Stop what listens there, or choose another with --port."
            ) from None
        raise SetupError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    # Connections inherit it. Without it, each answer on a kept connection stalls for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, stopping: threading.Event) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_GRACE_S,
        )
        super().__init__(config)
        # Otherwise every tenth list or so pays 100 ms for a walk over all that was imported.
        gc.freeze()
        self._stopping = stopping

    @contextmanager
    def stopped_by_signals(self) -> Iterator[None]:
        """Covers the workers' start and stop too. Uvicorn raises a signal again when it is done."""
        signals = (signal.SIGINT, signal.SIGTERM)
        before = {number: signal.signal(number, self._stop) for number in signals}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stopping.set()
        super().handle_exit(sig, frame)

    def _stop(self, _signal: int, _frame: FrameType | None) -> None:
        self.should_exit = True
