"""Widens an SQNR's interval for the noisy sample that the set may lack.

A bootstrap only reweights the samples that it has. Where a few of them hold most of the noise, the
next one may well be worse than all, so the lower end is found with one such sample added.
"""

import math

import numpy as np

from fusewright.optimizer.measure.intervals import Doubles, bootstrap
from fusewright.optimizer.measure.sqnr import worst_decibels
from fusewright.optimizer.report import Estimate

# How many of the tail's mean steps the unseen sample lies beyond the worst one. From simulations.
_STEPS_BEYOND = 2.0


def allowing_for_the_unseen(sqnr: Estimate, table: Doubles, noise_at_a_tie: Doubles) -> Estimate:
    """`table` has a row for each sample, with the outputs' signals and then their noises.

    For class probabilities, the worst sample is known to be one at which two classes tie.
    """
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
