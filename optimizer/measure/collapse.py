"""Finds channels that vary in the original and are constant in a candidate."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.traits import Traits, without_masks
from fusewright.optimizer.runtimes.outputs import Arrays


@dataclass(frozen=True)
class _Channels:
    """Of one output along one axis. Mask values and NaN are left out."""

    lows: Doubles
    highs: Doubles
    """The original's in row 0, and the candidate's in row 1."""
    rounding_noise: float

    @classmethod
    def of(cls, pair: Doubles, axis: int | None, traits: Traits) -> "_Channels":
        by_channel = pair[:, None] if axis is None else np.moveaxis(pair, axis + 1, 1)
        rows = by_channel.reshape(2, by_channel.shape[1], -1)
        return cls(
            np.fmin.reduce(rows, axis=2),
            np.fmax.reduce(rows, axis=2),
            traits.rounding_noise,
        )

    def merged(self, other: "_Channels") -> "_Channels":
        return _Channels(
            np.fmin(self.lows, other.lows),
            np.fmax(self.highs, other.highs),
            max(self.rounding_noise, other.rounding_noise),
        )

    def collapsed(self) -> int:
        wanted_span, given_span = self.highs - self.lows
        return int(((given_span == 0) & (wanted_span > self.rounding_noise)).sum())


@dataclass(frozen=True)
class ChannelSpans:
    """How far each channel moves, by output name, channel axis and number of channels."""

    spans: dict[tuple[str, int | None, int], _Channels]

    @classmethod
    def of(cls, want: Arrays, got: Arrays, outputs: Mapping[str, Traits]) -> "ChannelSpans":
        spans = {}
        for name, traits in outputs.items():
            if _are_comparable(want[name], got[name]):
                pair = without_masks(np.stack([want[name], got[name]]), np.nan)
                for axis in _channel_axes(traits):
                    channels = _Channels.of(pair, axis, traits)
                    spans[name, axis, channels.lows.shape[1]] = channels
        return cls(spans)

    def merged(self, other: "ChannelSpans") -> "ChannelSpans":
        shared = self.spans.keys() & other.spans.keys()
        both = {key: self.spans[key].merged(other.spans[key]) for key in shared}
        return ChannelSpans(self.spans | other.spans | both)

    def collapsed(self) -> int:
        by_output: dict[str, int] = defaultdict(int)
        for (name, _, _), channels in self.spans.items():
            by_output[name] = max(by_output[name], channels.collapsed())
        return sum(by_output.values())


def _are_comparable(wanted: NDArray[Any], given: NDArray[Any]) -> bool:
    return wanted.dtype.kind in "biuf" and wanted.shape == given.shape and wanted.size > 0


def _channel_axes(traits: Traits) -> list[int | None]:
    """Channels come first or last, and are as many in every sample. None takes all as one."""
    if not traits.is_float or not traits.shape:
        return [None]
    shape, last = traits.shape, len(traits.shape) - 1
    first = min(1, last)
    # In an image with fewer channels than columns, the columns are no channels.
    is_image = last > 2 and (shape[first] or np.inf) <= (shape[last] or np.inf)
    axes: list[int | None] = [a for a in ({first} if is_image else {first, last}) if shape[a]]
    return axes or [None]
