"""How well a model keeps the original's order among the passages of each query.

Spearman's correlation is 1 - 2 (rank distances of the swapped pairs) / (those of all pairs). Here
only pairs within a query count, and their ranks are taken over all passages. So one query gives
Spearman's figure. Among many, a swap of two passages that tie to the third decimal costs little,
although they may be two of only four.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import erf

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.metrics.metric import Metric, Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.views import Scores
from fusewright.optimizer.runtimes.outputs import Arrays

_LEAST_BETWEEN = 0.01


class _Pairs(NamedTuple):
    """Those of one query, each with the original's better passage first."""

    lead: Doubles
    places_apart: Doubles
    new_lead: Doubles
    """The candidate's. NaN where it has none."""


def rank_correlation(reference: Reference) -> Metric | None:
    scores, pairs_of = _scorer(reference), _pair_reader(reference)
    if not (scores and pairs_of):
        return None

    def view(want: Arrays, got: Arrays) -> Scores | None:
        wanted, given = scores(want), scores(got)
        return Scores((wanted, given)) if wanted.shape == given.shape else None

    def tally(want: Arrays, got: Arrays) -> Tally:
        pairs = pairs_of(want, got)
        kept = np.nan_to_num(np.sign(pairs.new_lead), nan=-1)
        return float(kept @ pairs.places_apart), float(pairs.places_apart.sum())

    return Metric("rank_correlation", tally, view=view)


def beside_rank_correlation(reference: Reference) -> list[Metric]:
    scores, pairs_of = _scorer(reference), _pair_reader(reference)
    assert scores and pairs_of

    def same_winner(want: Arrays, got: Arrays) -> Tally:
        return scores(want).argmax() == scores(got).argmax(), 1

    def expected(want: Arrays, got: Arrays) -> Tally:
        return _expected_tally(pairs_of(want, got))

    return [
        Metric("agreement", same_winner, unit=100, counts=True),
        Metric("rank_correlation", expected, foresees=True),
    ]


def _expected_tally(pairs: _Pairs) -> Tally:
    """A few queries may show no swap by luck, so each pair counts with its chance of one.

    Its error is taken as the standard deviation of such a pair's. That of other pairs would not
    do, since passages with close scores also err alike.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.where(pairs.new_lead == pairs.lead, 0, np.abs(pairs.new_lead - pairs.lead))
        kept = np.nan_to_num(erf(pairs.lead / errors / math.sqrt(2)))
    # In a small set even equal scores are a place apart, so only those between a pair count.
    between = np.maximum(pairs.places_apart - 1, _LEAST_BETWEEN)
    return float(kept @ between), float(between.sum())


def _pair_reader(reference: Reference) -> Callable[[Arrays, Arrays], _Pairs] | None:
    if (scores := _scorer(reference)) is None:
        return None
    everything = np.sort(np.concatenate([*map(scores, reference)]))

    def pairs_of(want: Arrays, got: Arrays) -> _Pairs:
        wanted, given = scores(want), scores(got)
        given = given if given.shape == wanted.shape else np.full_like(wanted, np.nan)
        ranks = (everything.searchsorted(wanted) + everything.searchsorted(wanted, "right")) / 2
        better, worse = np.nonzero(wanted[:, None] > wanted)
        return _Pairs(*(each[better] - each[worse] for each in (wanted, ranks, given)))

    return pairs_of


def _scorer(reference: Reference) -> Callable[[Arrays], Doubles] | None:
    """One score for each row, or the logits for no and for yes."""
    fitting = (
        name
        for name, traits in reference.outputs.items()
        if traits.is_float and traits.shape and traits.shape[1:] in ((), (1,), (2,))
    )
    name = next(fitting, None)
    if name is None or reference.outputs[name].shape in ((1,), (1, 1), (1, 2)):
        return None

    def scores(outputs: Arrays) -> Doubles:
        columns = outputs[name].reshape(len(outputs[name]), -1).astype(np.float64)
        return np.asarray(columns[:, -1] - columns[:, :-1].sum(axis=1))

    return scores
