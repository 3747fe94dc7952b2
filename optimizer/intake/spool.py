"""Keeps decoded samples in one scratch file, so that loading one is a plain read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from fusewright.optimizer.runtimes.session import Feed

_Layout = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]


class Spool:
    def __init__(self, stream: IO[bytes]) -> None:
        """`stream` is an open file. Flush or close it before loading from it."""
        self._stream = stream
        self._path = Path(stream.name)
        self._layouts: dict[_Layout, _Layout] = {}
        self.size = 0

    def add(self, feed: Feed) -> Callable[[], Feed]:
        layout = tuple((name, array.dtype, array.shape) for name, array in feed.items())
        load = partial(_load, self._path, self.size, self._layouts.setdefault(layout, layout))
        for array in feed.values():
            self.size += self._stream.write(array.tobytes())
        return load


def _load(path: Path, offset: int, layout: _Layout) -> Feed:
    feed = {}
    with path.open("rb") as stream:
        stream.seek(offset)
        for name, dtype, shape in layout:
            array = np.empty(shape, dtype)
            if stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                raise EOFError(f"{path} was cut short while the job ran")
            feed[name] = array.astype(object) if dtype.kind == "U" else array
    return feed
