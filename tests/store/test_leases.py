from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from fusewright.optimizer.errors import ErrorCode
from fusewright.store import events, jobs, leases
from fusewright.store.tables import Artifact, Candidate, Event, Result, Status, Tag
from tests.backends import announce, finish_job, queue_job, start_job, transact
from tests.optimizer.reports import make_report

EXPIRED = -1


def rows(backends, table):
    return transact(backends, lambda session: session.scalars(select(table)).all())


def test_of_many_claims_one_wins(backends):
    job_ids = [queue_job(backends) for _ in range(5)]
    with ThreadPoolExecutor(8) as pool:
        claims = pool.map(lambda job_id: start_job(backends, job_id), sorted(job_ids * 8))
    assert [lease.job_id for lease in claims if lease] == sorted(job_ids)


def test_a_heartbeat_keeps_a_lease_from_running_out(backends):
    kept, silent = (start_job(backends, queue_job(backends), EXPIRED) for _ in range(2))
    assert transact(backends, leases.renew, kept, 30)
    transact(backends, leases.expire, max_attempts=3)
    assert transact(backends, leases.held) == {kept}
    assert transact(backends, jobs.status_of, silent.job_id) == Status.QUEUED


def test_a_worker_that_lost_its_lease_writes_nothing(backends, tmp_path):
    job_id = queue_job(backends)
    stale = start_job(backends, job_id, EXPIRED)
    transact(backends, leases.expire, max_attempts=3)
    current = start_job(backends, job_id)
    log = transact(backends, events.log_of, job_id)

    assert not transact(backends, leases.renew, stale, 30)
    assert not transact(backends, leases.hand_back, stale)
    assert not transact(backends, leases.fail, stale, ErrorCode.CRASHED, "late")
    assert not finish_job(backends, stale, tmp_path)
    assert rows(backends, Artifact) == rows(backends, Candidate) == []
    assert transact(backends, events.log_of, job_id) == log
    assert finish_job(backends, current, tmp_path)
    assert not finish_job(backends, current, tmp_path)


def test_a_cancelled_job_cannot_start_or_succeed(backends, tmp_path):
    queued, lease = queue_job(backends), start_job(backends, queue_job(backends))
    for job_id in (queued, lease.job_id):
        transact(backends, jobs.cancel, job_id)
    assert start_job(backends, queued) is None
    assert not finish_job(backends, lease, tmp_path)


def test_a_job_that_keeps_losing_its_worker_fails_in_the_end(backends):
    job_id = queue_job(backends)
    for _ in range(3):
        assert start_job(backends, job_id, EXPIRED)
        transact(backends, leases.expire, max_attempts=3)
    job = transact(backends, jobs.get, job_id)
    assert (job.status, job.error_code, job.attempts) == ("failed", "crashed", 3)


def test_handing_back_costs_no_attempt_and_asks_for_a_wake_up_at_once(backends):
    announce(backends)
    job_id = queue_job(backends)
    assert transact(backends, leases.take_overdue, 15) == {}
    assert transact(backends, leases.hand_back, start_job(backends, job_id))
    job = transact(backends, jobs.get, job_id)
    assert (job.status, job.attempts, job.started_at) == ("queued", 0, None)
    assert transact(backends, leases.take_overdue, 15) == {job_id: "cpu"}
    assert transact(backends, leases.take_overdue, 15) == {}


def test_only_the_head_of_a_backlog_is_woken_again(backends):
    job_ids = [queue_job(backends) for _ in range(18)]
    announce(backends)
    assert list(transact(backends, leases.take_overdue, 0)) == job_ids[:16]


def test_every_measurement_is_in_a_column(backends, tmp_path):
    finish_job(backends, start_job(backends, queue_job(backends)), tmp_path)
    report = make_report()
    for row, candidate in zip(rows(backends, Candidate), report.candidates, strict=True):
        timing, metrics = candidate.timing, candidate.fidelity.metrics
        assert (row.name, row.size_bytes) == (candidate.name, candidate.size_bytes)
        assert (row.p50_ms, row.p95_ms) == (timing.p50_ms, timing.p95_ms)
        assert (row.delta_ms, row.speedup) == (timing.delta_ms, timing.speedup)
        assert (row.speedup_low, row.speedup_high) == timing.speedup_ci
        assert {name: getattr(row, name) for name in metrics} == {
            name: estimate.value for name, estimate in metrics.items()
        }
    results = {row.artifact: row for row in rows(backends, Result)}
    summaries = {"model.onnx": report.summary, "model.native.onnx": report.summary.native}
    for artifact, summary in summaries.items():
        row = results[artifact]
        assert (row.baseline_ms, row.p50_ms) == (summary.baseline_ms, summary.optimized_ms)
        assert row.delta_ms == pytest.approx(summary.optimized_ms - summary.baseline_ms)
        assert (row.speedup, row.sqnr_db) == (summary.speedup, summary.sqnr_db)
    best = transact(backends, lambda session: session.scalar(select(func.max(Candidate.speedup))))
    assert best == max(candidate.timing.speedup for candidate in report.candidates)


def test_deleting_a_job_deletes_its_rows(backends, tmp_path):
    lease = start_job(backends, queue_job(backends, {"tags": ["nightly"]}))
    finish_job(backends, lease, tmp_path)
    tables = (Artifact, Candidate, Event, Result, Tag)
    assert all(rows(backends, table) for table in tables)
    transact(backends, jobs.delete, lease.job_id)
    assert not any(rows(backends, table) for table in tables)
