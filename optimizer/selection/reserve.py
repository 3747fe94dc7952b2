"""Keeps enough time back before a job's deadline to time, judge and deliver its best plan."""

from dataclasses import replace

from fusewright.optimizer.job import Job
from fusewright.optimizer.process.parallel import worker_count
from fusewright.optimizer.workload.samples import some_rows

# In runs of the original, with a margin. An evaluation sample is run by it and by both results.
_RUNS_PER_EVALUATED, _RUNS_PER_HELD_OUT, _TIMED_RUNS = 4, 4, 120
# For saving, opening and reporting.
_OVERHEAD_S, _OVERHEAD_S_PER_MB = 8.0, 0.08
_EVALUATION_SHARE, _FEWEST_EVALUATED = 0.3, 100


def with_time_to_finish(job: Job, sample_s: float) -> Job:
    """`sample_s` is what a sample takes the original, with all cores at work.

    Evaluation samples that would outlast the deadline are left out, with a warning.
    """
    workload, deadline_s = job.workload, job.clock.deadline_s
    samples = workload.roles.evaluation
    fitting = max(
        _EVALUATION_SHARE * deadline_s / (_RUNS_PER_EVALUATED * sample_s), _FEWEST_EVALUATED
    )
    if fitting < len(samples):
        drawn = [samples[index] for index in sorted(some_rows(len(samples), int(fitting)))]
        warning = (
            f"Only {len(drawn)} of the {len(samples)} evaluation samples, drawn at random, judge "
            f"the result: all would outlast the deadline of {deadline_s:.0f} s. Raise "
            "FUSEWRIGHT_JOB_TIMEOUT_S on the worker to use them all."
        )
        workload = replace(
            workload,
            roles=replace(workload.roles, evaluation=drawn),
            sample_warnings=[*workload.sample_warnings, warning],
        )
    runs = (
        _RUNS_PER_EVALUATED * len(workload.roles.evaluation)
        + _RUNS_PER_HELD_OUT * len(workload.roles.held_out)
        + _TIMED_RUNS * worker_count() * len(workload.cases)
    )
    overhead_s = _OVERHEAD_S + _OVERHEAD_S_PER_MB * workload.source.size_bytes / 1e6
    job.clock.keep_back(runs * sample_s + overhead_s)
    return replace(job, workload=workload)
