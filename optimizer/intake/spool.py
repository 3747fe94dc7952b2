"""Keeps decoded samples in one scratch file, so that loading one is a plain read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from fusewright.optimizer.runtimes.session import Feed

_Layout = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]


def spool(feed: Feed, stream: IO[bytes]) -> Callable[[], Feed]:
    """Append it to an open file. Flush or close that before loading from it."""
    layout = tuple((name, array.dtype, array.shape) for name, array in feed.items())
    load = partial(_load, stream.name, stream.tell(), layout)
    stream.writelines(array.tobytes() for array in feed.values())
    return load


def _load(path: str, offset: int, layout: _Layout) -> Feed:
    feed = {}
    with Path(path).open("rb") as stream:
        stream.seek(offset)
        for name, dtype, shape in layout:
            array = np.empty(shape, dtype)
            if stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                raise EOFError(f"{path} was cut short while the job ran")
            feed[name] = array.astype(object) if dtype.kind == "U" else array
    return feed
