"""Finds channels that vary in the original and are constant in a candidate."""

from dataclasses import dataclass

import numpy as np

from optimizer.measure.intervals import Doubles
from optimizer.measure.reference import Arrays, is_float
from optimizer.measure.sqnr import ROUNDING_NOISE


@dataclass(frozen=True)
class ChannelSpans:
    """Per output and channel axis: the lowest and highest value of each channel.

    The rows are the original's lows and highs, then the candidate's.
    """

    spans: dict[tuple[str, int, int], Doubles]

    @classmethod
    def of(cls, want: Arrays, got: Arrays) -> "ChannelSpans":
        spans = {}
        for name, given in got.items():
            wanted = want[name]
            if not is_float(wanted) or wanted.shape != given.shape or not wanted.size:
                continue
            pair = np.stack([np.atleast_2d(wanted), np.atleast_2d(given)]).astype(np.float64)
            # Channels come first in images and last in sequences.
            for axis in {2, 3} if pair.ndim == 4 else {2}:
                others = tuple(other for other in range(1, pair.ndim) if other != axis)
                low, high = pair.min(axis=others), pair.max(axis=others)
                spans[name, axis, low.shape[1]] = np.stack([low[0], high[0], low[1], high[1]])
        return cls(spans)

    def merged(self, other: "ChannelSpans") -> "ChannelSpans":
        spans = self.spans | other.spans
        for key in self.spans.keys() & other.spans.keys():
            mine, theirs = self.spans[key], other.spans[key]
            spans[key] = np.maximum(mine, theirs)
            spans[key][::2] = np.minimum(mine[::2], theirs[::2])
        return ChannelSpans(spans)

    def collapsed(self) -> int:
        count = 0
        for want_low, want_high, got_low, got_high in self.spans.values():
            ends = np.abs([want_low, want_high])
            peak = ends[ends < 1e30].max(initial=0)
            with np.errstate(invalid="ignore"):
                varies = want_high - want_low > ROUNDING_NOISE * peak
            count += int((varies & (got_low == got_high)).sum())
        return count
