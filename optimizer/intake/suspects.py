"""Runs the samples that a model is likeliest to reject, so that it does not happen mid-job."""

import time
from collections.abc import Iterable

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake.reading import Piece
from fusewright.optimizer.intake.runtime import DryRun
from fusewright.optimizer.runtimes.session import Outputs
from fusewright.optimizer.workload.samples import Sample

_MOST_SHAPES = 16
# A sample that is not reached by then is still named if it fails, only later.
_MOST_SECONDS, _MOST_SECONDS_FOR_LOOPS = 2, 30


class Suspects:
    """Those of a new shape, the largest and the smallest, and those with extreme integers.

    Any sample may keep a Loop from ending, so a model with one runs on all that there is time for.
    """

    def __init__(self, dry_run: DryRun) -> None:
        self._trial = dry_run
        self._by_shape: dict[object, tuple[str, Sample]] = {}
        self._extremes: dict[tuple[str, str], tuple[int, tuple[str, Sample]]] = {}
        self._cleared: set[str] = set()
        self._for_loops: list[tuple[str, Sample]] = []

    def consider(self, piece: Piece, sample: Sample) -> None:
        suspect = (piece.subject, sample)
        if self._trial.has_loops:
            self._for_loops.append(suspect)
        if len(self._by_shape) < _MOST_SHAPES:
            self._by_shape.setdefault(tuple(a.shape for a in piece.arrays.values()), suspect)
        for name, array in piece.arrays.items():
            scores = {"largest": array.size, "smallest": -array.size}
            if array.dtype.kind in "iu" and array.size:
                scores |= {"highest": int(array.max()), "lowest": -int(array.min())}
            for trait, score in scores.items():
                best = self._extremes.get((name, trait))
                if best is None or score > best[0]:
                    self._extremes[name, trait] = (score, suspect)

    def run_all(self) -> None:
        suspects = [*(suspect for _, suspect in self._extremes.values()), *self._by_shape.values()]
        self._run_for(_MOST_SECONDS, suspects)
        self._run_for(_MOST_SECONDS_FOR_LOOPS, self._for_loops)

    def _run_for(self, seconds: float, suspects: Iterable[tuple[str, Sample]]) -> None:
        deadline = time.monotonic() + seconds
        for subject, sample in suspects:
            if subject not in self._cleared and time.monotonic() < deadline:
                self.run(subject, sample)

    def run(self, subject: str, sample: Sample) -> Outputs:
        feed = sample.load()
        result = self._trial.run(feed, subject)
        if isinstance(result, str):
            found = ", ".join(f"'{name}' {list(array.shape)}" for name, array in feed.items())
            raise InvalidSamplesError(
                f"The model does not run on {subject} ({found:.300}): {result}. "
                "Send inputs as the model gets them in use."
            )
        self._cleared.add(subject)
        return result
