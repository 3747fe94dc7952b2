"""Runs samples in padded batches, as a server does, and hands back each sample's own results.

A scale that is found for a whole tensor as the model runs depends on all rows of the batch, and on
its padding. So one sample's scores depend on the others beside it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.query import is_op
from fusewright.optimizer.runtimes.outputs import Arrays, as_arrays
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.model import InputSpec
from fusewright.optimizer.workload.shapes import batch_axis

BATCH = 4


def shares_scales(model: ir.Model) -> bool:
    """Our own kernels find a scale for each row."""
    return any(is_op(node, "DynamicQuantizeLinear") for node in model.graph.all_nodes())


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


def batched(
    run: Run,
    samples: Iterable[tuple[Feed, Arrays]],
    axes: Mapping[str, int],
    pads: bool,
) -> Iterator[Arrays]:
    """Each feed comes with its results when run alone, whose shapes say what to cut out.

    Without `pads`, only feeds of one shape share a batch. Raises ValueError where a result
    does not split into the feeds' own.
    """
    samples = iter(samples)
    while group := list(islice(samples, BATCH)):
        alike = defaultdict(list)
        for index, (feed, _) in enumerate(group):
            alike[None if pads else tuple(feed[name].shape for name in axes)].append(index)
        results: dict[int, Arrays] = {}
        for members in alike.values():
            feeds, alone = zip(*(group[index] for index in members), strict=True)
            joined = {n: _joined([feed[n] for feed in feeds], axis) for n, axis in axes.items()}
            parts = _split(as_arrays(run({**feeds[0], **joined}, 0)), alone)
            results.update(zip(members, parts, strict=True))
        yield from (results[index] for index in range(len(group)))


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
