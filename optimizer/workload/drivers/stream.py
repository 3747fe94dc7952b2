"""Runs samples as one stream, in which a model is fed its own state, so that errors can pile up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.samples import Sample, feeds_of

STEPS = 128
STEPS_ALIKE = 16
"""A state hands its error on, so about this many steps in a row count as one sample."""


def steps_of(samples: Sequence[Sample]) -> list[Sample]:
    """In their order, and then shuffled for as long as it takes a state to build up."""
    random = np.random.default_rng(0)
    order = [*range(len(samples)), *random.integers(len(samples), size=STEPS)]
    return [replace(samples[index], labels=None) for index in order[:STEPS]]


def streamed(
    run: Run, steps: Sequence[Sample], feedback: Mapping[str, str], first: int = 0
) -> Iterator[Outputs]:
    state: Feed = {}
    for step, feed in enumerate(feeds_of(steps), first):
        result = run({**feed, **state}, step)
        state = carried(result, feedback)
        yield result


def carried(result: Outputs, feedback: Mapping[str, str]) -> Feed:
    return {name: result[output] for output, name in feedback.items()}
