"""Streams samples through a float model and keeps statistics whose size is fixed."""

import math
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.calibration.histogram import Histogram
from fusewright.optimizer.calibration.moments import MomentAccumulator, Moments
from fusewright.optimizer.calibration.padding import real_tokens, without_padding
from fusewright.optimizer.graph.layers import Floats, Layer
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.process.parallel import map_ahead, workers
from fusewright.optimizer.runtimes.noise import draws_noise
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.tap import Tap

LONGEST_SPAN = 1152
"""A few thousand rows pin down no larger covariance, and its cost grows with the square."""

_COVARIANCE_BYTES = 1 << 30
_MAX_COVARIANCE_DEPTH = 8192
# Rows to draw for a covariance: enough to pin it down, few enough to stay cheap.
_ROWS_PER_DIMENSION = 4
_MIN_ROWS = 8192


@dataclass
class TensorStatistics:
    halves: tuple[Histogram, Histogram] = field(default_factory=lambda: (Histogram(), Histogram()))
    """Of the even and the odd samples."""
    channel_low: Floats | None = None
    channel_high: Floats | None = None
    elements: int = 0
    """In the largest sample, with its padding."""
    varies: bool = False
    _checksum: int | None = None

    @property
    def is_zero(self) -> bool:
        return all(half.low == half.high for half in self.halves)

    @property
    def has_masks(self) -> bool:
        return any(half.has_masks for half in self.halves)

    def add(self, tensor: Floats, half: int, channel_axis: int | None) -> None:
        if not self.varies and tensor.size:
            # One value throughout is the same at any shape.
            contents = tensor.flat[:1] if tensor.min() == tensor.max() else tensor
            checksum = zlib.crc32(contents.tobytes())
            self.varies, self._checksum = self._checksum not in (None, checksum), checksum
        if channel_axis is None or not tensor.size:
            self.halves[half].add(tensor)
            return
        others = tuple(axis for axis in range(tensor.ndim) if axis != channel_axis % tensor.ndim)
        low, high = tensor.min(axis=others), tensor.max(axis=others)
        self.halves[half].add(tensor, np.stack([low, high]))
        self.channel_low = low if self.channel_low is None else np.minimum(self.channel_low, low)
        self.channel_high = (
            high if self.channel_high is None else np.maximum(self.channel_high, high)
        )


@dataclass(frozen=True)
class Statistics:
    tensors: dict[str, TensorStatistics]
    moments: dict[str, Moments]
    """By layer name."""
    samples: int


def collect_statistics(
    model: ir.Model,
    channel_axes: Mapping[str, int | None],
    layers: Sequence[Layer],
    feeds: Iterable[Feed],
    expected_samples: int,
    scratch: Path,
    longest_span: int | None = None,
) -> Statistics:
    """Histograms of the tensors in `channel_axes`, and the moments of the layers' inputs.

    A covariance follows at most `longest_span` of a layer's inputs together.
    """
    outputs = [name_of(value) for value in model.graph.outputs]
    tap = Tap(model, dict.fromkeys([*channel_axes, *outputs]), scratch, independent_noise=True)
    tensors = {name: TensorStatistics() for name in channel_axes}
    readers = {layer.rows_key: layer for layer in layers}
    accumulators = _accumulators(readers, longest_span)
    keys_by_input = defaultdict(list)
    for key, layer in readers.items():
        keys_by_input[layer.input_name].append(key)

    def record(name: str, tensor: Floats, tokens: NDArray[np.bool_] | None, number: int) -> None:
        statistics, axis = tensors[name], channel_axes[name]
        statistics.elements = max(statistics.elements, tensor.size)
        real = without_padding(tensor, tokens if axis == -1 else None)
        statistics.add(real, number % 2, axis)
        if statistics.has_masks or not real.size:
            return
        for key in keys_by_input[name]:
            span = _span_of(readers[key].depth, longest_span)
            wanted = max(_MIN_ROWS, _ROWS_PER_DIMENSION * span)
            count, random = math.ceil(wanted / expected_samples), np.random.default_rng(number)
            accumulators[key].add(readers[key].draw_rows(real, count, random))

    samples = 0
    with workers() as pool:
        # Each random op draws from a sequence of its own, so then the order of the runs counts.
        in_order = map if draws_noise(model) else map_ahead
        for feed, seen in in_order(lambda feed: (feed, tap(feed)), feeds):
            tokens = real_tokens(feed, {name: seen[name] for name in outputs})
            list(pool.map(record, tensors, map(seen.get, tensors), repeat(tokens), repeat(samples)))
            seen.clear()  # Or two samples' tensors would be held while the next one runs.
            samples += 1
        finished = pool.map(MomentAccumulator.finish, accumulators.values())
        moments = dict(zip(accumulators, finished, strict=True))
    return Statistics(tensors, {layer.name: moments[layer.rows_key] for layer in layers}, samples)


def _accumulators(
    readers: Mapping[Hashable, Layer], longest_span: int | None
) -> dict[Hashable, MomentAccumulator]:
    """Covariances for as many layers as fit in memory, the smallest first."""
    accumulators, room = {}, _COVARIANCE_BYTES
    for key, layer in sorted(readers.items(), key=lambda item: item[1].depth):
        span = _span_of(layer.depth, longest_span)
        size = 4 * layer.groups * layer.depth * span
        fits = size <= room and span <= _MAX_COVARIANCE_DEPTH
        room -= size if fits else 0
        accumulators[key] = MomentAccumulator(layer.groups, layer.depth, span if fits else 0)
    return accumulators


def _span_of(depth: int, longest: int | None) -> int:
    """The whole depth where no span of at least half the longest divides it."""
    counts = range(1, 2 * depth // longest + 2) if longest else ()
    spans = (depth // count for count in counts if depth % count == 0)
    return next((span for span in spans if longest and span <= longest), depth)
