"""Keeps enough time back before a job's deadline to time, judge and deliver its best plan."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.pace import seconds_by_feed
from fusewright.optimizer.process.parallel import worker_count
from fusewright.optimizer.runtimes.calls import weights_of
from fusewright.optimizer.workload.drivers.queries import Queries
from fusewright.optimizer.workload.drivers.stream import RecordedStreams
from fusewright.optimizer.workload.samples import Sample, some_rows
from fusewright.optimizer.workload.workload import Workload

# In runs of the original, with a margin. An evaluation sample is run by it and by both results.
_RUNS_PER_EVALUATED, _RUNS_PER_HELD_OUT, _TIMED_RUNS = 3, 2, 100
# For saving, opening and reporting.
_OVERHEAD_S, _OVERHEAD_S_PER_MB = 6.0, 0.07
# For verifying a second library, where the option `platforms` names this machine's.
_LIBRARY_S_PER_MB = 0.05
# Of the time until the deadline: for the evaluation, and for one pass over the held-out samples.
_EVALUATION_SHARE, _HELD_OUT_SHARE = 0.2, 0.03
_FEWEST_SAMPLES = 12


def with_time_to_finish(job: Job) -> Job:
    """Samples that would outlast the deadline are left out, with a warning."""
    if math.isinf(deadline_s := job.clock.deadline_s):
        return job
    workload, roles = job.workload, job.workload.roles
    run_s, round_s = _pace(workload)
    samples_in_time = deadline_s * worker_count() / run_s
    held_out = _at_most(workload, roles.held_out, _HELD_OUT_SHARE * samples_in_time)
    evaluated = _at_most(
        workload, roles.evaluation, _EVALUATION_SHARE * samples_in_time / _RUNS_PER_EVALUATED
    )
    warnings = [*workload.sample_warnings]
    if len(evaluated) < len(roles.evaluation):
        warnings.append(
            f"Only {len(evaluated)} of the {len(roles.evaluation)} evaluation samples judge the "
            "result: all would outlast the job's deadline. Raise "
            "FUSEWRIGHT_JOB_TIMEOUT_S on the worker to use them all."
        )
    runs = _RUNS_PER_EVALUATED * len(evaluated) + _RUNS_PER_HELD_OUT * len(held_out)
    runs_s = run_s * runs / worker_count() + _TIMED_RUNS * round_s
    s_per_mb = _OVERHEAD_S_PER_MB + _LIBRARY_S_PER_MB * bool(job.options.platforms)
    job.clock.keep_back(runs_s + _OVERHEAD_S + s_per_mb * workload.source.size_bytes / 1e6)
    roles = replace(roles, held_out=held_out, evaluation=evaluated)
    return replace(job, workload=replace(workload, roles=roles, sample_warnings=warnings))


def _pace(workload: Workload) -> tuple[float, float]:
    """The original's seconds for judging a sample, and for one call of each case that is timed."""
    parts = workload.parts or [workload]
    seconds = [s for x in parts for s in seconds_by_feed(x.source.path, x.timing_feeds)]
    calls = np.concatenate([weights_of(each.timing_feeds) for each in parts])
    if workload.decoder and not workload.generation:  # It writes no answer while it is judged.
        calls = calls.clip(max=workload.decoder.judged_steps)
    if isinstance(workload.driver, Queries):
        calls *= np.mean([1 + len(query.further) for query in workload.roles.evaluation])
    return float(calls @ seconds), sum(seconds)


def _at_most(workload: Workload, samples: Sequence[Sample], count: float) -> Sequence[Sample]:
    drawn = some_rows(len(samples), max(int(count), _FEWEST_SAMPLES))
    if isinstance(workload.driver, RecordedStreams):  # Errors pile up only in an unbroken one.
        return samples[: len(drawn)]
    return samples if len(drawn) == len(samples) else [samples[at] for at in sorted(drawn)]
