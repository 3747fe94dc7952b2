"""Agreement with the original: of the top class, and of integer, bool and string outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.measure.intervals import Doubles, bootstrap
from optimizer.measure.metrics.metric import Metric, Tally, as_rows, first_float_output
from optimizer.measure.reference import Arrays, is_float
from optimizer.report import Estimate

# The closest calls, among which a margin is taken to be spread evenly.
_CLOSE_SHARE = 0.2


def class_scores(want: Arrays, got: Arrays) -> tuple[Doubles, Doubles] | None:
    """Rows of scores from both models. A single logit or probability becomes two classes."""
    name = first_float_output(want)
    if name is None:
        return None
    wanted = as_rows(want[name]).astype(np.float64)
    given = as_rows(got[name]).astype(np.float64)
    if given.shape != wanted.shape:
        given = np.full_like(wanted, np.nan)
    if wanted.shape[1] > 1:
        return wanted, given
    threshold = np.full_like(wanted, 0.5 if _are_probabilities(wanted) else 0)
    return np.hstack([threshold, wanted]), np.hstack([threshold, given])


def _same_top_class(want: Arrays, got: Arrays) -> Tally | None:
    scores = class_scores(want, got)
    if scores is None:
        return None
    same = (scores[0].argmax(axis=1) == scores[1].argmax(axis=1)) & (
        np.isnan(scores[0]).any(axis=1) == np.isnan(scores[1]).any(axis=1)
    )
    return float(same.sum()), len(same)


def same_values(name: str) -> Metric:
    def tally(want: Arrays, got: Arrays) -> Tally:
        wanted, given = want[name], got[name]
        if wanted.shape != given.shape:
            return 0, max(wanted.size, given.size, 1)
        return float((wanted == given).sum()), wanted.size

    return Metric("agreement", tally, "any output", unit=100)


def discrete_outputs(outputs: Arrays) -> list[str]:
    return [name for name, array in outputs.items() if not is_float(array)]


TOP_CLASS = Metric("agreement", _same_top_class, "a float output of class scores", unit=100)


def margins(wanted: Doubles, given: Doubles) -> Doubles:
    """Per row: the original's lead of its best class over its second, and the candidate's."""
    if _are_probabilities(wanted) and np.allclose(wanted.sum(axis=1), 1, atol=1e-2):
        wanted, given = (np.log(np.maximum(scores, 1e-30)) for scores in (wanted, given))
    best_two = np.argsort(-wanted, axis=1)[:, :2]
    leads = [-np.diff(np.take_along_axis(s, best_two, 1))[:, 0] for s in (wanted, given)]
    return np.nan_to_num(np.column_stack(leads), nan=-1e30, posinf=1e30, neginf=-1e30)


def expected_agreement(rows: list[Doubles]) -> Estimate:
    """The top-1 agreement to expect on new samples, from each sample's `margins`.

    Counting flips on a few dozen samples is too coarse to steer by. A flip takes a change of
    margin that exceeds the margin and points the wrong way, so this pairs every observed change
    with the whole distribution of margins. Only the closer half of the calls give changes,
    because confident outputs saturate and hardly move.
    """
    leads = np.sort(np.concatenate([row[:, 0] for row in rows]))
    first = int(_CLOSE_SHARE * len(leads))
    knots = np.r_[0, leads[first:]]
    shares = np.r_[0, np.arange(first + 1, len(leads) + 1) / (len(leads) + 1)]
    table = []
    for row in rows:
        close = row[row[:, 0] <= leads[len(leads) // 2]]
        changes = np.abs(close[:, 1] - close[:, 0])
        flips = np.where(changes > 0, np.interp(changes, knots, shares, right=1), 0) / 2
        table.append((flips.sum(), len(close)))
    return bootstrap(
        np.array(table), lambda sums: 100 * (1 - sums[:, 0] / np.maximum(sums[:, 1], 1))
    )


def _are_probabilities(scores: NDArray[Any]) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())
