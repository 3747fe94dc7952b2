from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from fusewright.optimizer.options import Options
from fusewright.optimizer.process.clock import Clock, Phase
from fusewright.optimizer.runtimes.calls import Call
from fusewright.optimizer.selection import reserve
from fusewright.optimizer.workload.drivers.queries import Queries
from fusewright.optimizer.workload.drivers.stream import RecordedStreams
from fusewright.optimizer.workload.roles import Roles
from fusewright.optimizer.workload.samples import Sample
from fusewright.optimizer.workload.workload import Workload

SOURCE = SimpleNamespace(size_bytes=0, path=None)


@dataclass
class Job:
    workload: Workload
    clock: Clock
    options = Options()


@pytest.fixture(autouse=True)
def slow_model(monkeypatch):
    monkeypatch.setattr(reserve, "seconds_by_feed", lambda path, feeds: [0.25] * len(feeds))
    monkeypatch.setattr(reserve, "worker_count", lambda: 2)


def job_with(evaluated, driver=None, **deadline):
    roles = Roles([], range(10), range(evaluated))
    workload = Workload(SOURCE, "generic", roles, None, {"call": {}}, driver=driver)
    return reserve.with_time_to_finish(Job(workload, Clock(600, **deadline)))


def test_samples_that_would_outlast_the_deadline_are_left_out_with_a_warning():
    job = job_with(50_000, deadline_s=400)
    kept = job.workload.roles.evaluation
    assert len(set(kept)) == 213 and max(kept) > 40_000
    assert job.workload.sample_warnings[0].startswith("Only 213 of the 50000 evaluation samples")
    assert job.clock.left_for(Phase.NATIVE_SEARCH) < 400 - 213 * 3 / 8


def test_a_stream_is_cut_short_and_not_into_single_steps():
    job = job_with(50_000, RecordedStreams({}), deadline_s=400)
    assert job.workload.roles.evaluation == range(213)


def test_without_a_deadline_all_samples_stay():
    job = job_with(50_000)
    assert len(job.workload.roles.evaluation) == 50_000 and not job.workload.sample_warnings
    assert job.clock.budget_s == 600


def test_a_query_takes_as_long_as_all_of_its_batches():
    queries = [Sample("query", dict, further=[dict] * 9)] * 500
    workload = Workload(
        SOURCE, "ranking", Roles([], [], queries), None, {"call": {}}, (), Queries()
    )
    job = reserve.with_time_to_finish(Job(workload, Clock(600, deadline_s=400)))
    assert len(job.workload.roles.evaluation) == 21


def test_a_step_is_timed_once_a_round_however_long_the_text_is():
    roles, cases = Roles([], range(10), range(10)), {"decode": Call({}, repeats=100)}
    part = Workload(SOURCE, "text-generation", roles, None, cases)
    whole = Workload(SOURCE, "speech-recognition", roles, None, cases, parts=[part])
    job = reserve.with_time_to_finish(Job(whole, Clock(600, deadline_s=2000)))
    assert not job.clock.is_bound_by_deadline
