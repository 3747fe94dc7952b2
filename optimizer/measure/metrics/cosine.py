"""The mean cosine between the original's vectors and the candidate's, over the float outputs."""

import numpy as np

from optimizer.measure.metrics.metric import Metric, Tally, as_rows
from optimizer.measure.reference import Arrays, is_float


def _cosines(want: Arrays, got: Arrays) -> Tally | None:
    """A sample counts by its worst output."""
    names = [name for name, array in want.items() if is_float(array) and array.ndim and array.size]
    means = []
    for name in names:
        if want[name].shape != got[name].shape:
            return 0, 1
        wanted, given = (as_rows(outputs[name]).astype(np.float64) for outputs in (want, got))
        with np.errstate(invalid="ignore", divide="ignore"):
            lengths = np.linalg.norm(wanted, axis=1) * np.linalg.norm(given, axis=1)
            cosines = np.nan_to_num((wanted * given).sum(axis=1) / lengths, posinf=0, neginf=0)
        means.append(np.where((wanted == given).all(axis=1), 1, np.clip(cosines, -1, 1)).mean())
    return (float(min(means)), 1) if means else None


COSINE = Metric("cosine", _cosines, "a float output of vectors")
