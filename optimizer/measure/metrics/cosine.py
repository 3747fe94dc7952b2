"""The mean cosine between the original's vectors and the candidate's, over the float outputs.

Where the task is `embedding`, those are the pooled vectors.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.metrics.metric import Metric, Tally, as_rows
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.traits import is_ordinary
from fusewright.optimizer.measure.views import stretch_of
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.workload.readouts import POOLED


def cosine(reference: Reference) -> Metric | None:
    floats = {name: traits for name, traits in reference.outputs.items() if traits.is_float}
    # A single number has no direction.
    names = [n for n, t in floats.items() if t.shape is None or set(t.shape) - {1}]
    names = sorted(name for name in reference.readings if name.startswith(POOLED)) or names

    def tally(want: Arrays, got: Arrays) -> Tally:
        """A sample counts by its worst output."""
        means = [_mean_cosine(want[n], got[n]) for n in names if want[n].size or got[n].size]
        return (min(means), 1) if means else (0, 0)

    return Metric("cosine", tally, view=partial(stretch_of, outputs=names)) if names else None


def _mean_cosine(want: NDArray[Any], got: NDArray[Any]) -> float:
    if want.shape != got.shape:
        return 0.0
    unmasked = is_ordinary(want) | is_ordinary(got)
    wanted, given = (as_rows(np.where(unmasked, array, np.float64(0))) for array in (want, got))
    lengths = np.linalg.norm(wanted, axis=1) * np.linalg.norm(given, axis=1)
    cosines = np.nan_to_num((wanted * given).sum(axis=1) / lengths, posinf=0, neginf=0)
    return float(np.where((wanted == given).all(axis=1), 1, np.clip(cosines, -1, 1)).mean())
