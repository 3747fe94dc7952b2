"""The mean and covariance of what a layer's weights multiply."""

from dataclasses import dataclass

import numpy as np

from fusewright.optimizer.graph.layers import Floats

# A product of fewer rows would be bound by memory traffic on the covariance.
_ROWS_PER_UPDATE = 512


@dataclass(frozen=True)
class Moments:
    mean: Floats
    """Shaped (groups, depth)."""
    covariance: Floats | None
    """Shaped (groups, depth, depth); None where it does not fit in memory, or in float32."""
    rows: int


class MomentAccumulator:
    """Takes rows shaped (groups, rows, depth)."""

    def __init__(self, groups: int, depth: int, with_covariance: bool) -> None:
        self._sum = np.zeros((groups, depth))
        self._products = np.zeros((groups, depth, depth), np.float32) if with_covariance else None
        self._origin: Floats | None = None
        self._waiting: list[Floats] = []
        self._rows = 0

    def add(self, rows: Floats) -> None:
        if rows.size:
            self._waiting.append(rows)
        if sum(part.shape[1] for part in self._waiting) >= _ROWS_PER_UPDATE:
            self._update()

    def finish(self) -> Moments:
        self._update()
        count = max(self._rows, 1)
        offset = (self._sum / count).astype(np.float32)
        if self._products is not None and not np.isfinite(self._products).all():
            self._products = None
        if self._products is not None:
            self._products /= count
            self._products -= offset[:, :, None] * offset[:, None, :]
        mean = offset if self._origin is None else offset + self._origin
        return Moments(mean, self._products, self._rows)

    def _update(self) -> None:
        if not self._waiting:
            return
        rows = np.concatenate(self._waiting, axis=1)
        self._waiting.clear()
        # Measured from near the mean, so that float32 does not lose the variance to cancellation.
        if self._origin is None:
            self._origin = rows.mean(axis=1)
        rows -= self._origin[:, None, :]
        self._rows += rows.shape[1]
        self._sum += rows.sum(axis=1, dtype=np.float64)
        if self._products is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                self._products += rows.transpose(0, 2, 1) @ rows
