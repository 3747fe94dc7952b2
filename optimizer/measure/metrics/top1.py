"""Top-1 accuracy against labels, and its drop from the original's."""

import numpy as np
from numpy.typing import NDArray

from optimizer.measure.intervals import Doubles, share, wilson
from optimizer.measure.metrics.agreement import class_scores, discrete_outputs
from optimizer.measure.reference import Arrays
from optimizer.report import Estimate


def label_hits(want: Arrays, got: Arrays, labels: NDArray[np.int64]) -> Doubles | None:
    """Rows that are right, that the candidate lost, that it won, and in all.

    None where the model does not give one class for each label.
    """
    scores = class_scores(want, got)
    if scores is not None:
        before, after = (rows.argmax(axis=1) for rows in scores)
    else:
        name = next(iter(discrete_outputs(want)), None)
        if name is None:
            return None
        before, after = want[name].ravel(), got[name].ravel()
    if not before.size == after.size == labels.size:
        return None
    was, now = before == labels.ravel(), after == labels.ravel()
    return np.array([now.sum(), (was & ~now).sum(), (now & ~was).sum(), labels.size], np.float64)


def top1_estimates(hits: Doubles) -> dict[str, Estimate]:
    """From a row of `label_hits` per sample. The drop is paired, which makes it far sharper."""
    _, lost, won, rows = hits.sum(axis=0)
    lost_interval, won_interval = wilson(lost, rows), wilson(won, rows)
    # Newcombe's interval for a difference of two shares.
    below = np.hypot(lost / rows - lost_interval[0], won_interval[1] - won / rows)
    above = np.hypot(lost_interval[1] - lost / rows, won / rows - won_interval[0])
    drop = (lost - won) / rows
    interval = (100 * (drop - below), 100 * (drop + above))
    return {
        "top1": share(hits[:, 0], hits[:, 3], unit=100),
        "top1_drop": Estimate(value=100 * drop, interval=interval, samples=len(hits)),
    }
