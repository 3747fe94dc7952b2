"""Each evaluation sample's own figures and views, noted while a delivered model is judged.

Which sample is the worst, and which the median, is known only at the end. So all go to a scratch
file, and the report picks its examples there without running a model again.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fusewright.optimizer.measure.views import View


@dataclass(frozen=True)
class Glimpse:
    figures: dict[str, float]
    """By metric. One that found nothing to count in this sample is missing."""
    view: View | None


class Glimpses:
    """Those of the model in these files, in the order of the samples, as it was last judged."""

    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        key = hashlib.sha256(b"\0".join(map(os.fsencode, files))).hexdigest()
        self._file = folder / f"glimpses-{key[:16]}"
        self._has_failed = False

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)

    def add(self, take: Callable[[], Glimpse]) -> None:
        """A failure costs the examples, and never the job. Reading raises it."""
        if self._has_failed:
            return
        try:
            self._append(take())
        except Exception as error:
            self._has_failed = True
            self.forget()
            with suppress(OSError):
                self._append(RuntimeError(repr(error)))

    def __iter__(self) -> Iterator[Glimpse]:
        if not self._file.exists():
            return
        with self._file.open("rb") as stream:
            while stream.peek(1):
                if isinstance(glimpse := pickle.load(stream), Exception):
                    raise glimpse
                yield glimpse

    def _append(self, entry: Glimpse | Exception) -> None:
        with self._file.open("ab") as stream:
            pickle.dump(entry, stream, pickle.HIGHEST_PROTOCOL)
