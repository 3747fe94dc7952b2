"""The worker processes of `fusewright serve`: started, restarted when they die, and stopped."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog

from fusewright.store.settings import PREFIX

_POLL_S = 0.1
_STOP_S = 10
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 30

log = structlog.get_logger()


@contextmanager
def running_workers(count: int, data_dir: Path, stopping: threading.Event) -> Iterator[None]:
    """Keep `count` workers alive until `stopping` is set or the block ends."""
    keepers = [threading.Thread(target=_keep, args=[data_dir, stopping]) for _ in range(count)]
    try:
        for keeper in keepers:
            keeper.start()
        yield
    finally:
        stopping.set()
        for keeper in keepers:
            keeper.join()


def _keep(data_dir: Path, stopping: threading.Event) -> None:
    """A worker is tied to the thread that started it, so each has its own."""
    pause_s = _FIRST_PAUSE_S
    while not stopping.is_set():
        started = time.monotonic()
        worker = _start(data_dir)
        while worker.poll() is None:
            if stopping.wait(_POLL_S):
                _stop(worker)
                return
        if time.monotonic() - started > _LONGEST_PAUSE_S:
            pause_s = _FIRST_PAUSE_S
        log.warning("A worker died; starting another", status=worker.returncode, in_s=pause_s)
        stopping.wait(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def _start(data_dir: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "fusewright.worker", str(os.getpid())],
        env={**os.environ, f"{PREFIX}DATA_DIR": str(data_dir)},
        stdin=subprocess.DEVNULL,
        # Ctrl-C then reaches the server alone, and the worker gets one signal, not two.
        start_new_session=True,
    )


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.terminate()
    try:
        worker.wait(_STOP_S)
    except subprocess.TimeoutExpired:
        log.warning("A worker did not stop in time, and is killed", pid=worker.pid)
        worker.kill()
        worker.wait()
