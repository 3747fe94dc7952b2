"""The parts that the report of a job and that of a comparison fill in alike."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, cast

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import CONTROL, UNOPTIMIZED, Timings
from fusewright.optimizer.report import (
    ORIGINAL,
    Fidelity,
    ModelSummary,
    PhaseTiming,
    Report,
    ShapeTiming,
    Summary,
)
from fusewright.optimizer.report.record import Record
from fusewright.optimizer.runtimes.calls import Call
from fusewright.optimizer.runtimes.environment import describe_environment
from fusewright.optimizer.runtimes.session import shapes_of


def summarize(
    job: Job, name: str, timings: Timings | None, fidelity: Fidelity, size: int, **facts: Any
) -> ModelSummary:
    """Of the model that was timed under this name. `facts` are the summary's other fields."""
    baseline, timing = (timings.of(key, ORIGINAL) if timings else None for key in (ORIGINAL, name))
    plain = timings.of(name, UNOPTIMIZED) if timings and UNOPTIMIZED in timings.rounds else None
    return ModelSummary(
        baseline_ms=baseline.p50_ms if baseline else None,
        optimized_ms=timing.p50_ms if timing else None,
        speedup=timing.speedup if timing else None,
        speedup_ci=timing.speedup_ci if timing else None,
        sqnr_db=fidelity.metrics["sqnr_db"].value,
        size_ratio=size / job.workload.source.size_bytes,
        baseline_p95_ms=baseline.p95_ms if baseline else None,
        optimized_p95_ms=timing.p95_ms if timing else None,
        speedup_over_unoptimized=plain.speedup if plain else None,
        noisy=timings is not None and timings.is_noisy(CONTROL, ORIGINAL),
        size_bytes=size,
        fidelity=fidelity,
        timed_shapes=[shapes_of(feed) for feed in job.workload.timing_feeds] if timings else [],
        phases=[*_phases(job, name, timings)] if timings else [],
        **facts,
    )


def _phases(job: Job, name: str, timings: Timings) -> Iterator[PhaseTiming]:
    for index, (case, feed) in enumerate(job.workload.cases.items()):
        baseline, timing = (timings.of(key, ORIGINAL, index) for key in (ORIGINAL, name))
        tokens = feed.tokens if isinstance(feed, Call) else 0
        yield PhaseTiming(
            name=case,
            shapes=shapes_of(feed),
            weight=timings.weights[index],
            baseline_ms=baseline.p50_ms,
            optimized_ms=timing.p50_ms,
            speedup=timing.speedup,
            speedup_ci=timing.speedup_ci,
            baseline_tokens_per_s=1e3 * tokens / baseline.p50_ms or None,
            optimized_tokens_per_s=1e3 * tokens / timing.p50_ms or None,
        )


def timings_by_case(job: Job, timings: Timings, models: Sequence[str]) -> list[ShapeTiming]:
    return [
        ShapeTiming(
            name=case,
            shapes=shapes_of(feed),
            timings={name: timings.of(name, ORIGINAL, index) for name in (ORIGINAL, *models)},
        )
        for index, (case, feed) in enumerate(job.workload.cases.items())
    ]


def report_of(
    job: Job, summary: Summary, cautions: list[str], warnings: list[str], **sections: Any
) -> Report:
    report = Report(
        created_at=datetime.now(UTC),
        duration_s=job.clock.elapsed_s,
        summary=summary.model_copy(update={"cautions": cautions}),
        warnings=[*warnings, *cautions],
        cautions=cautions,
        seed=(job.replay or job.options).seed,
        task=job.workload.task,
        workload=job.workload.description,
        options=job.options.model_dump(mode="json"),
        environment=describe_environment(job.options.threads),
        **sections,
    )
    return report if job.options.include_samples else _without_transcripts(report)


def _without_transcripts(report: Report) -> Report:
    """Wherever a fidelity stands in it. The verdict has read them by now."""

    def cleared(value: Any) -> Any:
        if isinstance(value, Fidelity):
            return value.model_copy(update={"transcripts": []})
        if isinstance(value, Record):
            return value.model_copy(update={name: cleared(field) for name, field in value})
        return [*map(cleared, value)] if isinstance(value, list) else value

    return cast(Report, cleared(report))
