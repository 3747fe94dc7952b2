"""Cuts arrays into runs of the model. Rank decides how they are stacked.

With the input's rank, samples lie along the batch axis. With one axis more, each entry of the
first is a run. With one fewer, the batch axis or an axis of size 1 was left out.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.npy import StoredArray
from fusewright.optimizer.intake.reading import LABELS, Piece, Reading
from fusewright.optimizer.intake.uploads import UserFile
from fusewright.optimizer.intake.values import converted
from fusewright.optimizer.workload import shapes
from fusewright.optimizer.workload.model import InputSpec

Array = NDArray[Any] | StoredArray
Shape = tuple[int, ...]

# Larger arrays are surely many samples, and running them as one would take long.
_MOST_ELEMENTS_TO_TRY_WHOLE = 2**21


@dataclass(frozen=True)
class _Cut:
    """`count` runs of `shape`, each `step` entries of `axis`; with no axis, the whole array."""

    shape: Shape
    count: int = 1
    axis: int | None = None
    step: int = 1

    def take(self, array: Array, run: int) -> NDArray[Any]:
        if self.axis is None:
            return np.asarray(array).reshape(self.shape)
        start = run * self.step if self.count > 1 else 0
        return array.take(range(start, start + self.step), self.axis).reshape(self.shape)


_Layout = dict[str, _Cut]


def cut_into_runs(
    arrays: Mapping[str, Array], file: UserFile, reading: Reading, name: str, *, is_one: bool
) -> Iterator[Piece]:
    """`is_one` says that the arrays are meant as one sample, so an unnamed axis is no batch."""
    subject = Piece(name, file, {}).subject
    reading.require_inputs(arrays, subject, "array")
    layout = _choose_layout(arrays, reading, subject, is_one)
    count = _run_count(layout)
    limits.SAMPLES.check(count, subject)
    _warn_of_uneven_cuts(arrays, layout, reading)
    labels = None
    if LABELS in arrays and LABELS not in layout:
        labels = _labels_by_run(arrays, layout, reading, subject)
    for run in range(count):
        yield Piece(
            f"{name} sample {run}" if count > 1 else name,
            file,
            {key: cut.take(arrays[key], run) for key, cut in layout.items()},
            None if labels is None else labels[run],
        )


def _choose_layout(
    arrays: Mapping[str, Array], reading: Reading, subject: str, is_one: bool
) -> _Layout:
    """The usual layout, unless the declared shapes leave room for another and only that runs."""
    usual = {s.name: _cut(s, arrays[s.name].shape, subject, is_one) for s in reading.inputs}
    others = []
    if unknown := [s.name for s in reading.inputs if s.shape is None and arrays[s.name].shape]:
        others.append(usual | {name: _extra_axis(arrays[name].shape) for name in unknown})
        others.append(usual | {name: _Cut((1, *arrays[name].shape)) for name in unknown})
    if _could_be_one_run(arrays, reading):
        others.append({name: _Cut(arrays[name].shape) for name in usual})
    others = [layout for layout in others if layout != usual and _is_worth_trying(layout)]
    is_even = _is_even(usual, reading)
    if others and not (is_even and _runs(usual, arrays, reading, subject)):
        for layout in others:
            if _is_even(layout, reading) and _runs(layout, arrays, reading, subject):
                return layout
    if not is_even:
        counts = ", ".join(f"{cut.count} for '{name}'" for name, cut in usual.items())
        raise InvalidSamplesError(
            f"{subject} holds differing numbers of samples: {counts}. Give every input as many."
        )
    return usual


def _could_be_one_run(arrays: Mapping[str, Array], reading: Reading) -> bool:
    batches = set()
    for spec in reading.inputs:
        shape = arrays[spec.name].shape
        if not shapes.fits(spec, shape):
            return False
        if (axis := shapes.named_batch_axis(spec)) is not None:
            batches.add(shape[axis])
    return len(batches) <= 1


def _cut(spec: InputSpec, shape: Shape, subject: str, is_one: bool) -> _Cut:
    if shape[:1] == (0,) and (spec.shape or ())[:1] != (0,) and not is_one:
        raise InvalidSamplesError(
            f"{subject} holds no samples: '{spec.name}' has shape {list(shape)}. Send at least one."
        )
    rank = len(shape) if spec.shape is None else len(spec.shape)
    cut = None
    if len(shape) == rank + 1 and shape[0] and shapes.is_run_or_row(spec, shape[1:]):
        cut = _extra_axis(shape)
    elif len(shape) == rank:
        cut = _along_batch(spec, shape, is_one)
    elif len(shape) == rank - 1:
        cut = _with_axis_restored(spec, shape)
    elif not shape and shapes.is_run_or_row(spec, (1,) * rank):
        cut = _Cut((1,) * rank)
    if cut is None:
        raise wrong_shape(subject, spec, shape)
    return cut


def _extra_axis(shape: Shape) -> _Cut:
    return _Cut(shape[1:], shape[0], axis=0)


def _along_batch(spec: InputSpec, shape: Shape, is_one: bool) -> _Cut | None:
    axis, fixed = shapes.batch_axis(spec), shapes.fixed_batch(spec)
    is_kept_whole = (
        is_one and fixed is None and shapes.named_batch_axis(spec) is None and len(shape) < 4
    )
    step = fixed or 1
    if axis is None or not shape or is_kept_whole or shape[axis] <= step:
        return _Cut(shape) if shapes.is_run_or_row(spec, shape) else None
    run = (*shape[:axis], step, *shape[axis + 1 :])
    return _Cut(run, shape[axis] // step, axis, step) if shapes.fits(spec, run) else None


def _with_axis_restored(spec: InputSpec, shape: Shape) -> _Cut | None:
    batch = shapes.batch_axis(spec)
    ones = [axis for axis, size in enumerate(spec.shape or ()) if size == 1 and axis != batch]
    for axis in ones if batch is None else [batch, *ones]:
        restored = (*shape[:axis], 1, *shape[axis:])
        if shapes.is_run_or_row(spec, restored) and (axis == batch or batch is None):
            return _Cut(restored)
        if batch == 0 and axis and (cut := _along_batch(spec, restored, is_one=False)):
            return cut
    return None


def wrong_shape(subject: str, spec: InputSpec, shape: Shape) -> InvalidSamplesError:
    fix = "Stack samples of that shape along the batch axis, or on one extra leading axis."
    if len(shape) == len(spec.shape or ()) == 4:
        for order in ((0, 2, 3, 1), (0, 3, 1, 2)):
            if _along_batch(spec, tuple(shape[axis] for axis in order), is_one=False):
                fix = f"The channels are on the wrong axis: save `array.transpose{order}`."
    return InvalidSamplesError(
        f"{subject} has the wrong shape for input '{spec.name}': expected "
        f"{shapes.spelled(spec.shape)}, found {list(shape)}. {fix}"
    )


def _run_count(layout: _Layout) -> int:
    return max((cut.count for cut in layout.values()), default=1)


def _is_even(layout: _Layout, reading: Reading) -> bool:
    """An input with no dynamic batch axis, such as a threshold, may be given once for all."""
    count = _run_count(layout)
    return all(
        layout[spec.name].count == count
        or (
            layout[spec.name].count == 1
            and (shapes.batch_axis(spec) is None or shapes.fixed_batch(spec) or not spec.shape)
        )
        for spec in reading.inputs
    )


def _is_worth_trying(layout: _Layout) -> bool:
    return sum(math.prod(cut.shape) for cut in layout.values()) <= _MOST_ELEMENTS_TO_TRY_WHOLE


def _runs(layout: _Layout, arrays: Mapping[str, Array], reading: Reading, subject: str) -> bool:
    feed = {
        spec.name: converted(layout[spec.name].take(arrays[spec.name], 0), spec, subject)
        for spec in reading.inputs
    }
    return reading.dry_run.objection(feed) is None


def _warn_of_uneven_cuts(arrays: Mapping[str, Array], layout: _Layout, reading: Reading) -> None:
    for name, cut in layout.items():
        if cut.count < _run_count(layout):
            reading.warn(f"'{name}' is given once, so every sample uses that value.")
        if cut.axis is not None and (left := arrays[name].shape[cut.axis] % cut.step):
            reading.warn(f"left out the last {left} rows, which do not fill a batch of {cut.step}.")


def _labels_by_run(
    arrays: Mapping[str, Array], layout: _Layout, reading: Reading, subject: str
) -> NDArray[Any]:
    count, rows, left = _run_count(layout), 1, 0
    for spec in reading.inputs:
        cut, axis = layout[spec.name], shapes.batch_axis(spec)
        if cut.count == count and axis is not None and cut.shape:
            rows = cut.shape[axis]
            left = 0 if cut.axis is None else arrays[spec.name].shape[cut.axis] % cut.step
            break
    found = math.prod(arrays[LABELS].shape)
    # Where the first axis is no batch after all, a run has a single label.
    if found not in (count * rows + left, count):
        raise InvalidSamplesError(
            f"{subject} has the wrong number of labels: expected {count * rows + left}, found "
            f"shape {list(arrays[LABELS].shape)}. Give one class index for each sample."
        )
    labels = np.asarray(arrays[LABELS]).reshape(-1)
    return (labels if found == count else labels[: count * rows]).reshape(count, -1)
