"""A sample is the inputs of one run of the model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.runtimes.session import Feed


@dataclass(frozen=True)
class Sample:
    """The inputs of one run of the model. They are read on demand, which keeps memory flat."""

    name: str
    load: Callable[[], Feed]
    labels: NDArray[np.int64] | None = None
    """A class index for each row of the batch."""


@dataclass(frozen=True)
class SampleSet:
    samples: Sequence[Sample]
    warnings: Sequence[str] = ()


def feeds_of(samples: Iterable[Sample]) -> Iterator[Feed]:
    return (sample.load() for sample in samples)


def some_rows(count: int, most: int) -> NDArray[np.int64]:
    """At most `most` of `count` indices. Evenly spaced ones could fall in step with a grid."""
    if count <= most:
        return np.arange(count)
    return np.random.default_rng(count).choice(count, most, replace=False)
