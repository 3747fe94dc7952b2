"""Prometheus metrics. Those of jobs come from the database, so all API processes agree on them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString
from sqlalchemy.orm import Session

from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.process.progress import Stage
from fusewright.store import counters, jobs, leases, outbox, workers
from fusewright.store.counters import STAGE_BUCKETS_S, Counted
from fusewright.store.database import Database, clock
from fusewright.store.errors import UnavailableError
from fusewright.store.tables import TARGETS, Status, WebhookStatus

_Counts = Mapping[tuple[str, str], float]

# Every label is listed, so that a series exists before its first event and `rate` sees that.
_COUNTERS: dict[Counted, tuple[str, str, str, Iterable[str]]] = {
    Counted.ENDINGS: ("jobs_ended", "Jobs that ended", "status", [s for s in Status if s.is_final]),
    Counted.FAILURES: ("job_failures", "Jobs that failed", "code", ErrorCode),
    Counted.RESTARTS: ("job_restarts", "Jobs that were queued again", "reason", leases.Restart),
    Counted.WEBHOOK_ATTEMPTS: ("webhook_attempts", "By what followed", "status", WebhookStatus),
}


@dataclass(frozen=True)
class _Snapshot:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def render(database: Database, of_process: CollectorRegistry) -> bytes:
    try:
        with database.transaction() as session:
            counts = counters.every(session)
            stored = [*_gauges(session), *_counters(counts), _stage_times(counts)]
    except UnavailableError:
        stored = []
    is_up = GaugeMetricFamily("fusewright_database_up", "Whether it answered", bool(stored))
    return generate_latest(_Snapshot([is_up, *stored, *of_process.collect()]))


def _gauges(session: Session) -> Iterator[Metric]:
    depth = GaugeMetricFamily("fusewright_queue_depth", "Jobs that are queued", labels=["target"])
    age = GaugeMetricFamily(
        "fusewright_queue_age_seconds", "Of the oldest queued job", labels=["target"]
    )
    backlog, time = {each.target: each for each in jobs.backlog(session)}, clock(session)
    for target in dict.fromkeys([*TARGETS, *backlog]):
        queued = backlog.get(target)
        depth.add_metric([target], queued.jobs if queued else 0)
        age.add_metric([target], (time - queued.oldest).total_seconds() if queued else 0)
    yield from (depth, age)
    online = sum(worker.status != "offline" for worker in workers.every(session))
    for name, meaning, value in (
        ("jobs_running", "Jobs that a worker holds", len(leases.held(session))),
        ("workers_online", "Workers", online),
        ("webhooks_waiting", "Not yet delivered, of ended jobs", outbox.count_waiting(session)),
    ):
        yield GaugeMetricFamily(f"fusewright_{name}", meaning, value)


def _counters(counts: _Counts) -> Iterator[Metric]:
    for counted, (name, meaning, label, values) in _COUNTERS.items():
        counter = CounterMetricFamily(f"fusewright_{name}", meaning, labels=[label])
        for value in values:
            counter.add_metric([str(value)], counts[counted, value])
        yield counter


def _stage_times(counts: _Counts) -> Metric:
    times = HistogramMetricFamily("fusewright_stage_seconds", "A job's stages", labels=["stage"])
    for stage in Stage:
        runs = (
            counts[Counted.STAGE_RUNS, counters.bucket_label(stage, s)] for s in STAGE_BUCKETS_S
        )
        buckets = list(zip(map(floatToGoString, STAGE_BUCKETS_S), accumulate(runs), strict=True))
        times.add_metric([str(stage)], buckets, counts[Counted.STAGE_SECONDS, stage])
    return times
