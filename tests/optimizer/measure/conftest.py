import itertools
import warnings

import numpy as np
import pytest

from fusewright.optimizer.measure.fidelity import Judge
from fusewright.optimizer.measure.metrics.catalogue import choose_metrics
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.workload.samples import Sample


@pytest.fixture(autouse=True)
def _no_numpy_warning_reaches_the_user():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


def as_runs(outputs):
    """A list of runs as it is; an array as the output `y`, with a batch of one for each row."""
    if isinstance(outputs, np.ndarray):
        return [{"y": batch} for batch in outputs[:, None]]
    return [run if isinstance(run, dict) else {"y": run} for run in outputs]


@pytest.fixture
def judge_for(tmp_path):
    numbers = itertools.count()

    def build(want, task="generic", *, labels=None, limited=(), custom=None, inner=()):
        runs = as_runs(want)
        samples = [
            Sample(f"sample {index}", dict, None if labels is None else np.ravel(labels[index]))
            for index in range(len(runs))
        ]
        reference = Reference(samples, runs, tmp_path / f"reference{next(numbers)}", inner)
        return Judge(reference, choose_metrics(task, limited, reference, custom))

    return build


@pytest.fixture
def assess(judge_for):
    return lambda want, got, *task, **how: judge_for(want, *task, **how).assess(as_runs(got))


@pytest.fixture
def measured(assess):
    """The reported figures by name."""

    def values(*args, **how):
        return {name: e.value for name, e in assess(*args, **how).fidelity.metrics.items()}

    return values
