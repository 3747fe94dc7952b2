"""The simplest driver, from which the others derive: one call for each sample."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import onnx_ir as ir

from fusewright.optimizer.process.parallel import map_ahead
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.runtimes.session import Outputs
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.samples import Sample, feeds_of


class CannotDriveError(Exception):
    """A model's results do not fit this way of running it."""


class Driver:
    name = "sample by sample"
    """As the report says it."""
    changes_results = True
    """If not, the original must give what its single calls give, and those are the reference."""
    samples_alike = 1
    """This many steps in a row depend on each other, and count as one sample in an interval."""

    def variants(self) -> Iterable["Driver"]:
        """The first of these that suits the original is used."""
        return [self]

    def can_affect(self, model: ir.Model) -> bool:
        """Whether this lossy model could fare worse here than in single calls."""
        return True

    def steps(self, original: Run, samples: Sequence[Sample]) -> Sequence[Sample]:
        """The calls to make. Raises CannotDriveError."""
        return samples

    def drive(
        self, run: Run, steps: Sequence[Sample], expected: Iterable[Arrays] = ()
    ) -> Iterator[Outputs]:
        """A result for each step. `expected` are the original's, once those are known."""
        return map_ahead(run, feeds_of(steps), count())

    def calls(self, steps: Sequence[Sample], expected: Iterable[Arrays]) -> Iterator[Sample]:
        """What the original was fed, for work that needs plain, independent calls."""
        return iter(steps)
