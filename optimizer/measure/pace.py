"""How long the original takes for one request, roughly, on the machine as busy as it is."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fusewright.optimizer.runtimes.calls import weights_of
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session


def seconds_of(path: Path, feeds: Sequence[Feed]) -> float:
    """On one thread."""
    session, seconds = Session(path, threads=1), 0.0
    for feed, weight in zip(feeds, weights_of(feeds), strict=True):
        started = time.perf_counter()
        with suppress(RuntimeRefusalError):  # A later stage will say which sample is at fault.
            session.run(feed)
        seconds += weight * (time.perf_counter() - started)
    return seconds
