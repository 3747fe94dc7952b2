"""Runs samples in padded batches, as a server does, and hands back each sample's own results.

A scale that is found for a whole tensor as the model runs depends on all rows of the batch, and on
its padding. So one sample's scores depend on the others beside it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.process.parallel import map_ahead
from fusewright.optimizer.runtimes.outputs import Arrays, as_arrays
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.drivers.call import CannotDriveError, Driver
from fusewright.optimizer.workload.model import InputSpec
from fusewright.optimizer.workload.samples import Sample, feeds_of
from fusewright.optimizer.workload.shapes import batch_axis

BATCH = 4
_ONE_SCALE_FOR_ALL = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")


@dataclass(frozen=True)
class Batches(Driver):
    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    lacks_padding: bool
    """The samples' mask is the same throughout, so no range has seen padding."""
    pads: bool = True
    """If not, only feeds of one shape share a batch."""

    name = "in padded batches"
    changes_results = False

    def variants(self) -> Iterable[Driver]:
        return [self, replace(self, pads=False)]

    def can_affect(self, model: ir.Model) -> bool:
        """Our own kernels find a scale for each row, and the runtime one for a whole tensor."""
        op_types = (node.op_type for node in model.graph.all_nodes())
        return self.lacks_padding or any(each in _ONE_SCALE_FOR_ALL for each in op_types)

    def steps(self, original: Run, samples: Sequence[Sample]) -> Sequence[Sample]:
        if len(samples) < 2:
            raise CannotDriveError("One sample makes no batch.")
        return samples

    def drive(
        self, run: Run, steps: Sequence[Sample], expected: Iterable[Arrays] = ()
    ) -> Iterator[Outputs]:
        """The shapes of the `expected` results say what to cut out for each sample."""
        samples = zip(feeds_of(steps), expected, strict=True)
        groups = iter(lambda: list(islice(samples, BATCH)), [])
        return chain.from_iterable(map_ahead(partial(self._run_group, run), groups))

    def _run_group(self, run: Run, group: Sequence[tuple[Feed, Arrays]]) -> list[Arrays]:
        alike, axes = defaultdict(list), self.axes
        for index, (feed, _) in enumerate(group):
            alike[None if self.pads else tuple(feed[name].shape for name in axes)].append(index)
        results: dict[int, Arrays] = {}
        for members in alike.values():
            feeds, alone = zip(*(group[index] for index in members), strict=True)
            try:
                parts = _split(as_arrays(run(padded_batch(feeds, axes), 0)), alone)
            except ValueError as error:
                raise CannotDriveError(str(error)) from None
            results.update(zip(members, parts, strict=True))
        return [results[index] for index in range(len(group))]


def batch_axes(inputs: Sequence[InputSpec], settings: Iterable[str]) -> dict[str, int]:
    """By input, where its batch axis is dynamic. Empty if any but a setting has no such axis."""
    axes = {}
    for spec in inputs:
        axis = batch_axis(spec)
        if axis is not None and not (spec.shape and isinstance(spec.shape[axis], int)):
            axes[spec.name] = axis
        elif spec.name not in settings:
            return {}
    return axes


def padded_batch(feeds: Sequence[Feed], axes: Mapping[str, int]) -> Feed:
    joined = {name: _joined([feed[name] for feed in feeds], axis) for name, axis in axes.items()}
    return {**feeds[0], **joined}


def _joined(arrays: Sequence[NDArray[Any]], axis: int) -> NDArray[Any]:
    """Padded with zeros at the end of every other axis, which also masks the padding out."""
    sizes = np.max([array.shape for array in arrays], axis=0)
    missing = ((sizes - array.shape) * (np.arange(array.ndim) != axis) for array in arrays)
    padded = [np.pad(a, [(0, n) for n in more]) for a, more in zip(arrays, missing, strict=True)]
    return np.concatenate(padded, axis)


def _split(result: Arrays, alone: Sequence[Arrays]) -> list[Arrays]:
    parts: list[Arrays] = [{} for _ in alone]
    for name, whole in result.items():
        shapes = np.array([each[name].shape for each in alone])
        if shapes.shape[1] != whole.ndim or not (sums := shapes.sum(axis=0) == whole.shape).any():
            raise ValueError(f"'{name}' has no batch axis")
        axis = int(sums.argmax())
        pieces = np.split(whole, np.cumsum(shapes[:-1, axis]), axis)
        for part, piece, shape in zip(parts, pieces, shapes, strict=True):
            part[name] = piece[tuple(map(slice, shape))]
    return parts
