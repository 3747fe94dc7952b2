from dataclasses import dataclass
from types import SimpleNamespace

from fusewright.optimizer.process.clock import Clock, Phase
from fusewright.optimizer.selection.reserve import with_time_to_finish
from fusewright.optimizer.workload.roles import Roles
from fusewright.optimizer.workload.workload import Workload


@dataclass
class Job:
    workload: Workload
    clock: Clock


def job_with(evaluated, **deadline):
    roles = Roles([], range(10), range(evaluated))
    workload = Workload(SimpleNamespace(size_bytes=0), "generic", roles, None, {"call": {}})
    return with_time_to_finish(Job(workload, Clock(600, **deadline)), sample_s=0.1)


def test_samples_that_would_outlast_the_deadline_are_left_out_with_a_warning():
    job = job_with(50_000, deadline_s=400)
    kept = job.workload.roles.evaluation
    assert len(set(kept)) == 300 and max(kept) > 40_000
    assert job.workload.sample_warnings[0].startswith("Only 300 of the 50000 evaluation samples")
    assert job.clock.left_for(Phase.NATIVE_SEARCH) < 400 - 120


def test_without_a_deadline_all_samples_stay():
    job = job_with(50_000)
    assert len(job.workload.roles.evaluation) == 50_000 and not job.workload.sample_warnings
    assert job.clock.budget_s == 600
