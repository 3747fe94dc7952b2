"""Runs samples as one stream, in which a model is fed its own state, so that errors can pile up."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np

from fusewright.optimizer.process.parallel import map_ahead
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.drivers.call import CannotDriveError, Driver
from fusewright.optimizer.workload.samples import Sample, feeds_of

STEPS = 128


@dataclass(frozen=True)
class Stream(Driver):
    feedback: Mapping[str, str]
    """By output, the input that it feeds in the next step."""
    first_step: int = 0

    name = "fed its own state"
    samples_alike = 16

    def steps(self, original: Run, samples: Sequence[Sample]) -> Sequence[Sample]:
        """In their order, and then shuffled for as long as it takes a state to build up."""
        first, second = self.drive(original, [samples[0]] * 2)
        if any(first[name].shape != second[name].shape for name in self.feedback):
            raise CannotDriveError("The state grows with every step.")
        random = np.random.default_rng(0)
        order = [*range(len(samples)), *random.integers(len(samples), size=STEPS)]
        return [replace(samples[index], labels=None) for index in order[:STEPS]]

    def drive(
        self, run: Run, steps: Sequence[Sample], expected: Iterable[Arrays] = ()
    ) -> Iterator[Outputs]:
        state: Feed = {}
        for step, feed in enumerate(feeds_of(steps), self.first_step):
            result = run({**feed, **state}, step)
            state = self._state_in(result)
            yield result

    def calls(self, steps: Sequence[Sample], expected: Iterable[Arrays]) -> Iterator[Sample]:
        states = chain([{}], map(self._state_in, expected))
        for sample, state in zip(steps, states, strict=False):
            yield replace(sample, load={**sample.load(), **state}.copy)

    def _state_in(self, result: Outputs) -> Feed:
        return {name: result[output] for output, name in self.feedback.items()}


class RecordedStreams(Stream):
    """The samples are steps of real streams, each with the state that the original had there.

    A model starts from that state where a stream, or a piece of one, begins.
    """

    def steps(self, original: Run, samples: Sequence[Sample]) -> Sequence[Sample]:
        return samples

    def drive(
        self, run: Run, steps: Sequence[Sample], expected: Iterable[Arrays] = ()
    ) -> Iterator[Outputs]:
        def follow(piece: Sequence[Sample]) -> list[Outputs]:
            return [*Stream(self.feedback, piece[0].step).drive(run, piece)]

        return chain.from_iterable(map_ahead(follow, unbroken_pieces(steps)))

    def calls(self, steps: Sequence[Sample], expected: Iterable[Arrays]) -> Iterator[Sample]:
        """Neighbours are much alike, and only the first few calls may be used."""
        return (steps[at] for at in np.random.default_rng(0).permutation(len(steps)))


def unbroken_pieces(steps: Sequence[Sample]) -> list[list[Sample]]:
    by_offset = groupby(enumerate(steps), key=lambda each: each[1].step - each[0])
    return [[sample for _, sample in piece] for _, piece in by_offset]
