"""Top-1 accuracy against labels, and its drop from the original's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles, share, wilson
from fusewright.optimizer.measure.metrics.agreement import ClassScores
from fusewright.optimizer.measure.traits import Traits
from fusewright.optimizer.report import Estimate
from fusewright.optimizer.runtimes.outputs import Arrays


def label_hits(
    want: Arrays, got: Arrays, labels: NDArray[np.int64], outputs: Mapping[str, Traits]
) -> Doubles | None:
    """Rows that are right, that the candidate lost, that it won, and in all.

    None where the model does not give one class for each label.
    """
    if scores := ClassScores.among(outputs):
        before, after = scores.top_classes(want, got)
    else:
        name = next((name for name, each in outputs.items() if each.dtype.kind in "biu"), None)
        if name is None:
            return None
        before, after = (_best(arrays[name], labels.size) for arrays in (want, got))
    if not before.size == after.size == labels.size > 0:
        return None
    was, now = before == labels.ravel(), after == labels.ravel()
    return np.array([now.sum(), (was & ~now).sum(), (now & ~was).sum(), labels.size], np.float64)


def _best(indices: NDArray[Any], rows: int) -> NDArray[Any]:
    """A TopK lists several classes for each row, the best first."""
    return indices[:, :1].ravel() if indices.ndim == 2 and len(indices) == rows else indices.ravel()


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
