"""The SQNR of tensors inside a model, against those of the same names in another."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.sqnr import decibels
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.samples import Sample, feeds_of

_SAMPLES = 4
# Channels count as rescaled where their factors spread this far, and leave little of the error.
_SPREAD, _OF_THE_ERROR = 1.1, 0.25
# The squared correlation from which a channel's factor is more than noise.
_ALIKE = 0.95


class TensorSqnr(NamedTuple):
    db: float
    is_rescaled: bool
    """Each channel has a factor of its own, as after equalization. That is not counted as error."""


@dataclass
class _Sums:
    signal: float = 0.0
    noise: float = 0.0
    products: list[Doubles] = field(default_factory=list)
    """For each sample, by channel: wanted * wanted, wanted * given and given * given."""

    def add(self, want: NDArray[Any], got: NDArray[Any], by_channel: bool) -> None:
        want, got = (x.astype(np.result_type(x, np.float32), copy=False) for x in (want, got))
        self.signal += want.size * float(want.var())
        self.noise += float(np.square(got - want).sum())
        if by_channel:
            wanted, given = (x.swapaxes(0, 1).reshape(x.shape[1], -1) for x in (want, got))
            pairs = ((wanted, wanted), (wanted, given), (given, given))
            self.products.append(np.array([np.einsum("cn,cn->c", *x, dtype=float) for x in pairs]))

    def sqnr(self) -> TensorSqnr:
        rest = self._noise_after_rescaling()
        is_rescaled = rest < _OF_THE_ERROR * self.noise
        noise = np.array([rest if is_rescaled else self.noise])
        return TensorSqnr(float(decibels(np.array([self.signal]), noise)[0]), is_rescaled)

    def _noise_after_rescaling(self) -> float:
        """One factor for all channels is an error. So is clipping, which enlarges no channel."""
        if not self.products:
            return self.noise
        wanted, both, given = np.sum(self.products, axis=0)
        factors = np.where(both > 0, both / given, 0)
        known = factors[factors * both > _ALIKE * wanted]
        if not (known.size and min(known.max(), 1) > _SPREAD * known.min()):
            return self.noise
        return max(float((wanted - factors * both).sum()), 0.0)


@np.errstate(all="ignore")
def sqnr_of_tensors(
    exact: Run,
    lossy: Run,
    samples: Iterable[Sample],
    names: Sequence[str],
    may_be_rescaled: Collection[str] = (),
) -> dict[str, TensorSqnr]:
    """On the first few samples, against each tensor's variation around its own mean.

    Tensors that are no floats of one shape are left out. Channels lie on the second axis.
    """
    sums = {name: _Sums() for name in names}
    for draw, feed in enumerate(islice(feeds_of(samples), _SAMPLES)):
        wanted, given = exact(feed, draw), lossy(feed, draw)
        for name, its in sums.items():
            want, got = wanted[name], given[name]
            if want.size and want.shape == got.shape and want.dtype.kind == got.dtype.kind == "f":
                its.add(want, got, by_channel=name in may_be_rescaled and want.ndim > 2)
    return {name: its.sqnr() for name, its in sums.items() if its.signal > 0}
