"""A sample is the inputs of one run of the model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.origins import Origin


@dataclass(frozen=True)
class Text:
    """The tokens that a decoder is judged on. Each but the last is fed to it."""

    tokens: NDArray[np.int64]
    given: int = 1
    """The first so many are a prompt, so their prediction does not count."""
    context: Callable[[], Feed] = dict
    """What an encoder made of the sample."""


@dataclass(frozen=True)
class Sample:
    """The inputs of one run of the model. They are read on demand, which keeps memory flat."""

    name: str
    load: Callable[[], Feed]
    labels: NDArray[np.int64] | None = None
    """A class index for each row of the batch."""
    file: str = ""
    query: str | None = None
    """What a passage is ranked for."""
    transcript: str | None = None
    """The true text of a sound."""
    further: Sequence[Callable[[], Feed]] = ()
    """Other calls that belong to it, such as a decoder's step after its prompt."""
    step: int = 0
    """Its place in a stream, counted on through all streams with a gap between them."""
    text: Text | None = None
    origins: Sequence[Origin] = ()
    """For each row of its calls. Empty where it came as tensors."""


@dataclass(frozen=True)
class SampleSet:
    samples: Sequence[Sample]
    warnings: Sequence[str] = ()


def feeds_of(samples: Iterable[Sample]) -> Iterator[Feed]:
    return (sample.load() for sample in samples)


def every_feed_of(samples: Iterable[Sample]) -> Iterator[Feed]:
    return (load() for sample in samples for load in (sample.load, *sample.further))


def text_of(sample: Sample) -> Text:
    assert sample.text is not None
    return sample.text


def some_rows(count: int, most: int) -> NDArray[np.int64]:
    """At most `most` of `count` indices. Evenly spaced ones could fall in step with a grid."""
    if count <= most:
        return np.arange(count)
    return np.random.default_rng(count).choice(count, most, replace=False)
