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
    """Shaped (groups * spans, span, span): a deep layer's inputs are followed in equal spans.
    None where it does not fit in memory, or in float32."""
    rows: int

    def rescaled(self, scale: Floats, shift: Floats | None = None) -> "Moments":
        """Of (x - shift) / scale, given per input channel."""
        scale = np.repeat(scale, self.mean.size // scale.size).reshape(self.mean.shape)
        mean = self.mean if shift is None else self.mean - shift
        covariance = self.covariance
        if covariance is not None:
            by_span = scale.reshape(covariance.shape[:2])
            covariance = covariance / by_span[:, :, None]
            covariance /= by_span[:, None, :]
        return Moments(mean / scale, covariance, self.rows)


class MomentAccumulator:
    """Takes rows shaped (groups, rows, depth). `span` divides the depth; 0 is no covariance."""

    def __init__(self, groups: int, depth: int, span: int) -> None:
        self._sum = np.zeros((groups, depth))
        self._products = (
            np.zeros((groups * depth // span, span, span), np.float32) if span else None
        )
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
            by_span = offset.reshape(self._products.shape[:2])
            self._products -= by_span[:, :, None] * by_span[:, None, :]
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
            groups, count, _ = rows.shape
            spans = rows.reshape(groups, count, -1, self._products.shape[1]).swapaxes(1, 2)
            with np.errstate(over="ignore", invalid="ignore"):
                self._products += (spans.swapaxes(2, 3) @ spans).reshape(self._products.shape)
