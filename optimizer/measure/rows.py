"""Matches the rows that two models selected, so that their order does not count as error."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fusewright.optimizer.measure.inner_tensors import Selected
from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.metrics.metric import Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.traits import Traits, without_masks
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.workload.samples import some_rows

# Enough of a row's values to tell it from the others, where it is a whole mask.
_MAX_COLUMNS = 256
# Beyond this many pairs of rows, matching would take seconds for each sample.
_MAX_PAIRS = 25_000_000

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Rows:
    """Outputs that hold one row for each selected item, all in the same order."""

    outputs: dict[str, Traits]
    axis: int
    """Of the rows. The axes before it, such as the batch, are matched one by one."""
    are_only_picked: bool

    def aligned(self, want: Arrays, got: Arrays) -> Arrays:
        """The candidate's rows in the original's order. Where one is missing, so is its error."""
        if not self._are_comparable(want, got):
            return {}
        aligned = {name: self._tables(want[name]).copy() for name in self.outputs}
        for table, wanted, given in self._matches(want, got):
            for name, rows in aligned.items():
                rows[table, wanted] = self._tables(got[name])[table, given]
        return {name: rows.reshape(want[name].shape) for name, rows in aligned.items()}

    def tally(self, want: Arrays, got: Arrays) -> Tally:
        """The rows that both models selected, with equal labels, out of the longer list."""
        first = next(iter(self.outputs))
        total = max(math.prod(each[first].shape[: self.axis + 1]) for each in (want, got))
        if not self._are_comparable(want, got):
            return 0, max(total, 1)
        labels = [name for name, traits in self.outputs.items() if not traits.is_float]
        hits = 0
        for table, wanted, given in self._matches(want, got):
            is_equal = np.ones(len(wanted), bool)
            for name in labels:
                one, other = (self._tables(each[name])[table] for each in (want, got))
                is_equal &= (one[wanted] == other[given]).all(axis=1)
            hits += int(is_equal.sum())
        return hits, total

    def _are_comparable(self, want: Arrays, got: Arrays) -> bool:
        def other_axes(array: NDArray[Any]) -> tuple[int, ...]:
            return array.shape[: self.axis] + array.shape[self.axis + 1 :]

        counts = {got[name].shape[self.axis : self.axis + 1] for name in self.outputs}
        is_alike = all(other_axes(want[name]) == other_axes(got[name]) for name in self.outputs)
        return is_alike and len(counts) == 1 and () not in counts

    def _tables(self, array: NDArray[Any]) -> NDArray[Any]:
        """Shaped (tables, rows, columns)."""
        before, after = array.shape[: self.axis], array.shape[self.axis + 1 :]
        return array.reshape(math.prod(before), array.shape[self.axis], math.prod(after))

    def _matches(self, want: Arrays, got: Arrays) -> Iterator[tuple[int, Indices, Indices]]:
        """Two rows match if each is the other's nearest. Equal rows, such as padding, pair off."""
        tables, wanted_rows, _ = self._tables(want[next(iter(self.outputs))]).shape
        given_rows = got[next(iter(self.outputs))].shape[self.axis]
        for table in range(tables if wanted_rows and given_rows else 0):
            if wanted_rows * given_rows > _MAX_PAIRS:
                yield table, *[np.arange(min(wanted_rows, given_rows))] * 2  # type: ignore[misc]
                continue
            cost = sum(self._distances(name, table, want, got) for name in self.outputs)
            wanted, given = linear_sum_assignment(cost)
            nearest = np.minimum(np.min(cost, axis=1)[wanted], np.min(cost, axis=0)[given])
            is_mutual = np.asarray(cost)[wanted, given] <= nearest
            yield table, wanted[is_mutual], given[is_mutual]

    def _distances(self, name: str, table: int, want: Arrays, got: Arrays) -> Doubles:
        """Between all pairs of rows, from 0 to about 1."""
        traits = self.outputs[name]
        one, other = (self._tables(each[name])[table] for each in (want, got))
        columns = some_rows(one.shape[1], _MAX_COLUMNS)
        one, other = one[:, columns], other[:, columns]
        if not traits.is_float:
            return np.asarray((one[:, None] != other[None]).any(axis=2), np.float64)
        span = traits.high - traits.low if traits.high > traits.low else 1.0
        distances = cdist(without_masks(one) / span, without_masks(other) / span, "sqeuclidean")
        return np.asarray(distances / max(len(columns), 1))


def find_rows(reference: Reference, selected: Mapping[str, Selected]) -> list[Rows]:
    """An output that only depends on a selection, as after a mixture of experts, has no rows."""
    names = {name for output, each in selected.items() for name in (output, *each.counts)}
    shapes = [{name: want[name].shape for name in names} for want in reference] if names else []
    groups: dict[object, Rows] = {}
    for name, source in selected.items():
        traits = reference.outputs[name]
        axis = _row_axis(name, traits, source, shapes)
        if axis is not None:
            key = (source.is_only_picked, *(each[name][: axis + 1] for each in shapes))
            groups.setdefault(key, Rows({}, axis, source.is_only_picked)).outputs[name] = traits
    return list(groups.values())


def _row_axis(
    name: str, traits: Traits, source: Selected, shapes: list[dict[str, tuple[int, ...]]]
) -> int | None:
    if traits.shape is None:
        return None
    for result, count_axis in reversed(source.counts.items()):
        counts = [each[result][count_axis] for each in shapes]
        axes = [a for a in range(len(traits.shape)) if [s[name][a] for s in shapes] == counts]
        if axes and set(counts) != {1}:
            own = count_axis % len(shapes[0][result])
            return own if own in axes else axes[0]
    if not source.is_detected:
        return None
    # Padded, or cut short: (rows, ...) or (batch, rows, ...).
    varying = [axis for axis, size in enumerate(traits.shape) if size is None]
    longer = [axis for axis, size in enumerate(traits.shape[:2]) if size != 1]
    is_batched = len(traits.shape) > 2 or traits.shape[:1] == (1,)
    return next(iter(varying or (longer[-1:] if is_batched else longer)), None)
