"""The three roles of samples: they fit the ranges, steer the search, or judge the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from fusewright.optimizer.report import SampleCounts
from fusewright.optimizer.workload.samples import Sample

_HELD_OUT_SHARE = 0.2
# The search runs every candidate on the held-out samples, so their number sets its pace.
_MAX_HELD_OUT = 100
_MAX_SPLIT_OFF_FOR_EVALUATION = 1000
# Ranges from fewer samples would do more harm than a search that steers by fitted ones.
_FEWEST_TO_FIT = 8


@dataclass(frozen=True)
class Roles:
    calibration: Sequence[Sample]
    held_out: Sequence[Sample]
    evaluation: Sequence[Sample]
    generated: bool = False

    @property
    def overlap(self) -> bool:
        """Whether there were too few samples to keep any for the evaluation alone."""
        return any(sample is other for sample in self.evaluation for other in self.calibration[:1])

    @property
    def have_labels(self) -> bool:
        return any(sample.labels is not None for sample in self.evaluation)

    def judging_on(self, enough: int, fitted_on: int) -> "Roles":
        """The evaluation gets what it lacks from the last calibration samples, if that is little.

        A plan was `fitted_on` the first ones.
        """
        kept = len(self.calibration) - (enough - len(self.evaluation))
        fewest = max(fitted_on, _FEWEST_TO_FIT, (1 - _HELD_OUT_SHARE) * len(self.calibration))
        if self.held_out is self.calibration or not fewest <= kept < len(self.calibration):
            return self
        evaluation = [*self.evaluation, *self.calibration[kept:]]
        return replace(self, calibration=self.calibration[:kept], evaluation=evaluation)

    def changed(self, change: Callable[[Sample], Sample]) -> "Roles":
        """A sample that has several roles stays one sample."""
        roles = (self.calibration, self.held_out, self.evaluation)
        new = {id(sample): change(sample) for sample in {id(x): x for x in chain(*roles)}.values()}
        calibration, held_out, evaluation = ([new[id(x)] for x in role] for role in roles)
        return Roles(calibration, held_out, evaluation, self.generated)

    def counts(self, calibrated_on: int) -> SampleCounts:
        return SampleCounts(
            calibration=calibrated_on,
            held_out=len(self.held_out),
            evaluation=len(self.evaluation),
            generated=self.generated,
        )


def assign_roles(calibration: Sequence[Sample], evaluation: Sequence[Sample], seed: int) -> Roles:
    """Hold out a seeded part of `calibration`, and another if there is no `evaluation`."""
    if not calibration:
        return Roles([], evaluation[:_MAX_HELD_OUT], evaluation)
    rest = [
        calibration[index] for index in np.random.default_rng(seed).permutation(len(calibration))
    ]
    # It takes two samples to see what varies between them.
    part = max(round(_HELD_OUT_SHARE * len(rest)), 2)
    if not evaluation and len(rest) > 2 * part:
        count = min(part, _MAX_SPLIT_OFF_FOR_EVALUATION)
        rest, evaluation = rest[:-count], rest[-count:]
    count = min(part, _MAX_HELD_OUT)
    if len(rest) - count < _FEWEST_TO_FIT:
        return Roles(rest, rest, evaluation or rest)
    return Roles(rest[:-count], rest[-count:], evaluation)
