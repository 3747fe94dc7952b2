"""Bounds how long a process takes to stop."""

import os
import threading
import time

import structlog

log = structlog.get_logger()


def exit_at_the_latest(seconds: float, after: threading.Event) -> None:
    """A thread that waits for a frozen server cannot be interrupted, and would keep us alive."""

    def watch() -> None:
        after.wait()
        time.sleep(seconds)
        log.error("Exiting while a server has yet to answer. A running job waits for its lease")
        os._exit(1)

    threading.Thread(target=watch, name="farewell", daemon=True).start()
