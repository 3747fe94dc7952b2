"""The top-1 agreement to expect on new samples. Counting flips on a few dozen is too coarse.

A flip takes an error that eats up the best class's whole lead. So every loss of lead that was seen
is paired with the whole distribution of leads, not only with its own. Each error also counts with
its sign reversed, which was as likely.
"""

import math
from collections.abc import Sequence

import numpy as np

from fusewright.optimizer.measure.intervals import Doubles, Z, ratio
from fusewright.optimizer.report import Estimate

_HUGE = 1e30
# Losses come from the closest calls, this many times as many, because confident outputs saturate.
_LOSSES_PER_CLOSE_CALL = 2.5


def margins(wanted: Doubles, given: Doubles) -> Doubles:
    """Per row: the original's lead, what the error takes from it, and what its reverse would."""
    is_best = np.arange(wanted.shape[1]) == wanted.argmax(axis=1)[:, None]
    error = np.where(np.isfinite(wanted), given - wanted, 0)
    lead, *disturbed = (
        scores[is_best] - scores.max(axis=1, where=~is_best, initial=-np.inf)
        for scores in (wanted, wanted + error, wanted - error)
    )
    losses = [np.where(np.isfinite(lead), np.maximum(lead - other, 0), 0) for other in disturbed]
    return np.asarray(np.fmin(np.column_stack([lead, *losses]), _HUGE))


def expected_agreement(samples: Sequence[Doubles], counted: Estimate) -> Estimate:
    """From each sample's `margins`. It is held within the interval of the flips as counted."""
    # A tie that no error touches, such as a row of padding, is no close call.
    live = [rows[rows.any(axis=1)] for rows in samples]
    leads = np.sort(np.concatenate([rows[:, 0] for rows in live]))
    if not leads.size:
        return Estimate(value=100, interval=(100, 100), samples=len(samples))
    # Among these, 8 of 40 or 70 of 1,000, a lead is taken to be spread evenly.
    close = int(0.7 * len(leads) ** (2 / 3))
    knots = np.r_[0, leads[close:]]
    shares = np.r_[0, np.arange(close + 1, len(leads) + 1) / (len(leads) + 1)]
    widest = leads[min(math.ceil(_LOSSES_PER_CLOSE_CALL * close), len(leads) - 1)]
    losses = [rows[rows[:, 0] <= widest, 1:].ravel() for rows in live]
    flips = np.array([np.interp(each[each > 0], knots, shares, right=1).sum() for each in losses])
    flips *= len(leads) / sum(map(len, samples))
    trials = np.array([len(each) for each in losses], np.float64)
    smooth = ratio(trials - flips, trials, unit=100)
    value = float(np.clip(smooth.value, *counted.interval))
    # The bootstrap sees how the losses scatter, but not that the close calls are few.
    from_leads = Z * (100 - value) / math.sqrt(close + 1)
    below, above = (math.hypot(end - smooth.value, from_leads) for end in smooth.interval)
    interval = (max(value - below, 0), min(value + above, 100))
    return Estimate(value=value, interval=interval, samples=len(samples))
