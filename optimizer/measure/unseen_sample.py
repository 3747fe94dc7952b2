"""Widens an SQNR's interval for the noisy sample that the set may lack.

A bootstrap only reweights the samples that it has. Where a few of them hold most of the noise, the
next one may well be worse than all, so the lower end is found with one such sample added.

For class probabilities, that is a sample that the model is unsure of. A softmax flattens the errors
of a confident sample to nothing, so a dozen confident samples can score 50 dB where a hundred score
20. The error in the log-odds shows on every sample.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fusewright.optimizer.measure.intervals import Doubles, bootstrap
from fusewright.optimizer.measure.sqnr import worst_decibels
from fusewright.optimizer.measure.traits import ROUNDING_NOISE, Traits
from fusewright.optimizer.report import Estimate

# How many of the tail's mean steps the unseen sample lies beyond the worst one. From simulations.
_STEPS_BEYOND = 2.0


def widen_interval(sqnr: Estimate, table: Doubles, noise_at_a_tie: Doubles) -> Estimate:
    """`table` has a row for each sample, with the outputs' signals and then their noises."""
    signal, noise = np.hsplit(table, 2)
    if len(noise) < 2 or not noise.any():
        return sqnr
    worst = noise.max(axis=0)
    unseen = np.where(noise_at_a_tie > 0, np.maximum(worst, noise_at_a_tie), worst * _growth(noise))
    table = np.vstack([table, np.hstack([signal.mean(axis=0), unseen])])
    low = min(bootstrap(table, worst_decibels).interval[0], sqnr.interval[0])
    return sqnr.model_copy(update={"interval": (low, sqnr.interval[1])})


def _growth(noise: Doubles) -> Doubles:
    """By Hill's estimate of the tail: the mean log-distance of the largest from the next one."""
    largest = np.sort(noise, axis=0)[-math.isqrt(len(noise)) - 1 :]
    threshold = np.where(largest > 0, largest, np.inf).min(axis=0)
    steps = np.log(np.fmax(largest[1:] / threshold, 1)).mean(axis=0)
    return np.asarray(np.exp(_STEPS_BEYOND * steps))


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
