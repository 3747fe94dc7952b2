"""The noise that class probabilities would show on a sample that the model is unsure of.

A softmax flattens the errors of a confident sample to nothing, so a dozen confident samples can
score 50 dB where a hundred score 20. The error in the log-odds shows on every sample.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.traits import ROUNDING_NOISE, Traits


def holds_class_probabilities(traits: Traits) -> bool:
    """A softmax, or one sigmoid for two classes."""
    is_one_score = traits.shape is not None and all(size == 1 for size in traits.shape)
    is_soft = traits.is_float and traits.is_probability and not traits.whole_numbers
    return is_soft and (traits.sums_to_one or is_one_score)


def noise_at_a_tie(want: NDArray[Any], got: NDArray[Any]) -> float:
    """The squared error of one row, if its two best classes were level. A mean over the rows."""
    if want.shape != got.shape or not want.size:
        return 0.0
    wanted, given = (np.atleast_2d(array.squeeze()).astype(np.float64) for array in (want, got))
    if want.size == 1:
        # Near its ends, a sigmoid's distance from them is the runtime's rounding.
        floor, classes = max(ROUNDING_NOISE, float(np.finfo(want.dtype).eps)), 1
        wanted, given = (np.hstack([each, 1 - each]) for each in (wanted, given))
    else:
        floor, classes = float(np.finfo(want.dtype).tiny), 2
    best = np.argpartition(wanted, -2, axis=-1)[..., -2:]

    def log_odds(rows: Doubles) -> Doubles:
        return np.diff(np.log(np.fmax(np.take_along_axis(rows, best, -1), floor)))

    errors = np.nan_to_num(expit(log_odds(given) - log_odds(wanted)) - 0.5)
    return classes * float(np.square(errors).mean())
