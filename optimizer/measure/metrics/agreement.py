"""Agreement with the original: of the top class, and of integer, bool and string outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.metrics.margins import margins
from fusewright.optimizer.measure.metrics.metric import Metric, Tally, as_rows
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.rows import Rows
from fusewright.optimizer.measure.traits import Traits
from fusewright.optimizer.measure.views import Row, TopClasses
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.workload.samples import some_rows

_NO_CLASS = -1
_SHOWN = 5
# Smaller ones are mostly rounding, in float16 or after a sigmoid.
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class ClassScores:
    """The output that holds a score for each class, or one score for yes against no."""

    name: str
    traits: Traits

    @classmethod
    def among(cls, outputs: Mapping[str, Traits]) -> "ClassScores | None":
        """The first float output, but not the values of a TopK, which come with their indices."""
        indices = {traits.shape for traits in outputs.values() if traits.dtype.kind in "iu"}
        found = (n for n, t in outputs.items() if t.is_float and t.shape not in indices)
        name = next(found, None)
        return None if name is None else cls(name, outputs[name])

    def top_classes(self, want: Arrays, got: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
        wanted, given = (
            np.where(np.isnan(rows).any(axis=1), _NO_CLASS, rows.argmax(axis=1))
            for rows in self._rows(want, got)
        )
        return wanted, given

    def tally(self, want: Arrays, got: Arrays) -> Tally:
        wanted, given = self.top_classes(want, got)
        return float((wanted == given).sum()), len(wanted)

    def margins(self, want: Arrays, got: Arrays, most: int) -> Doubles:
        wanted, given = self._rows(want, got)
        chosen = some_rows(len(wanted), most)
        pair = np.stack([wanted[chosen], given[chosen]]).astype(np.float64)
        if self.traits.is_probability and as_rows(want[self.name]).shape[1] == 1:
            pair[..., 0] = 1 - pair[..., 1]
        elif not (self.traits.is_probability and self.traits.sums_to_one):
            return margins(*pair)
        # Errors arise before the softmax, so only there are they alike for all margins.
        return margins(*np.log(np.maximum(pair, _LEAST_PROBABILITY)))

    def view(self, want: Arrays, got: Arrays) -> TopClasses | None:
        wanted, given = self._rows(want, got)
        if not wanted.size:
            return None
        has_flipped = np.not_equal(*self.top_classes(want, got))
        at = int(np.lexsort((np.abs(given - wanted).max(axis=1), has_flipped))[-1])
        is_single = as_rows(want[self.name]).shape[1] == 1

        def best(scores: Doubles) -> dict[int, float]:
            if not self.traits.is_probability:
                scores = softmax(scores)
            elif is_single:
                scores = np.array([1 - scores[1], scores[1]])
            if np.isnan(scores).any():
                return {}
            order = np.argsort(-scores, kind="stable")[:_SHOWN]
            return {int(index): float(scores[index].clip(0, 1)) for index in order}

        pair = (best(rows[at].astype(np.float64)) for rows in (wanted, given))
        return TopClasses((*pair,), wanted.shape[1], Row(at, len(wanted)))

    def _rows(self, want: Arrays, got: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
        wanted, given = as_rows(want[self.name]), as_rows(got[self.name])
        if given.shape != wanted.shape:
            given = np.full_like(wanted, np.nan)
        if wanted.shape[1] > 1:
            return wanted, given
        threshold = np.full_like(wanted, self.traits.threshold)
        return np.hstack([threshold, wanted]), np.hstack([threshold, given])


def top_class(reference: Reference) -> Metric | None:
    scores = ClassScores.among(reference.outputs)
    if scores is None:
        return None
    return Metric(
        "agreement", scores.tally, unit=100, counts=True, margins=scores.margins, view=scores.view
    )


def same_values(name: str) -> Metric:
    def tally(want: Arrays, got: Arrays) -> Tally:
        wanted, given = want[name], got[name]
        if wanted.shape != given.shape:
            return 0, max(wanted.size, given.size, 1)
        return float(np.sum(wanted == given)), wanted.size

    return Metric("agreement", tally, unit=100, counts=True)


def same_rows(rows: Rows, is_classifier: bool) -> Metric | None:
    """The share of selected rows that both models have. A classifier's first row is its answer."""
    labels = [name for name, traits in rows.outputs.items() if not traits.is_float]
    if not labels and rows.are_only_picked:
        return None  # The SQNR before the selection tells all.

    def first_rows(outputs: Arrays) -> Arrays:
        return {
            name: outputs[name][(slice(None),) * rows.axis + (slice(1),)] for name in rows.outputs
        }

    def tally(want: Arrays, got: Arrays) -> Tally:
        is_top1 = is_classifier and labels
        return rows.tally(*(first_rows(each) if is_top1 else each for each in (want, got)))

    return Metric("agreement", tally, unit=100, counts=True)
