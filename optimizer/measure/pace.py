"""How long the original takes for one request, roughly, on the machine as busy as it is."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fusewright.optimizer.runtimes.calls import weights_of
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session


def seconds_of(path: Path, feeds: Sequence[Feed]) -> float:
    return float(np.dot(seconds_by_feed(path, feeds), weights_of(feeds)))


def seconds_by_feed(path: Path, feeds: Sequence[Feed]) -> list[float]:
    """On one thread."""
    session, seconds = Session(path, threads=1), list[float]()
    for feed in feeds:
        started = time.perf_counter()
        with suppress(RuntimeRefusalError):  # A later stage will say which sample is at fault.
            session.run(feed)
        seconds.append(time.perf_counter() - started)
    return seconds
