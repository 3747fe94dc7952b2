"""Puts the report together."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from fusewright.optimizer import artifacts, report
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.gate.checks import judge_gate
from fusewright.optimizer.graph.files import saved_size
from fusewright.optimizer.job import Job
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import Layer, ModelSummary, Report, ShapeTiming, Summary, Totals
from fusewright.optimizer.reporting import notes, usage
from fusewright.optimizer.reporting.cautions import (
    misses_beside_the_gate,
    on_non_finite,
    on_the_budget,
)
from fusewright.optimizer.reporting.disagreement import disagreements
from fusewright.optimizer.reporting.graphs import graphs_of_job
from fusewright.optimizer.reporting.inventory import overall_precision, take_inventory
from fusewright.optimizer.reporting.layers import describe_layers
from fusewright.optimizer.reporting.models import describe_model
from fusewright.optimizer.reporting.verdicts import job_verdict
from fusewright.optimizer.reporting.warnings import warnings
from fusewright.optimizer.runtimes.environment import describe_environment
from fusewright.optimizer.runtimes.session import shapes_of
from fusewright.optimizer.search.candidate import ORIGINAL, Candidate
from fusewright.optimizer.search.result import Lossy
from fusewright.optimizer.selection.baseline import time_against_baseline
from fusewright.optimizer.selection.benchmark import Benchmark
from fusewright.optimizer.selection.delivery import CONTROL, UNOPTIMIZED, Delivery


def assemble_report(
    job: Job, fused: Fused, lossy: Lossy, benchmark: Benchmark, delivery: Delivery
) -> Report:
    job.tracker.start(Stage.REPORT, "Writing the report")
    summaries = {name: _summarize(job, name, benchmark, delivery) for name in delivery.models}
    summary = Summary(
        **dict(summaries[artifacts.MODEL]), native=summaries.get(artifacts.NATIVE_MODEL)
    )
    regression = time_against_baseline(job, summary, delivery)
    gate = judge_gate(summary, job.gate_limits, job.options.gate, regression)
    misses = {
        name: misses_beside_the_gate(job, each.fidelity, is_gated=name == gate.artifact)
        for name, each in summaries.items()
    }
    cautions = [*on_non_finite(summaries, "the original"), *disagreements(delivery)]
    for name, missed in misses.items():
        cautions += on_the_budget(name, missed, summaries[name].fidelity)
    layers, totals = describe_layers(job, fused, lossy, delivery.models[artifacts.MODEL])
    uploaded = take_inventory(fused.model).precisions
    recovery = lossy.result.notes if delivery.lossy else []
    native = delivery.models.get(artifacts.NATIVE_MODEL)
    return Report(
        created_at=datetime.now(UTC),
        duration_s=job.clock.elapsed_s,
        verdict=job_verdict(
            summary,
            gate,
            job.task,
            job.format,
            precision=job.options.precision,
            has_samples=bool(job.roles.calibration),
            over_budget=[name for name in misses if misses[name]],
        ),
        summary=summary.model_copy(update={"cautions": cautions}),
        gate=gate,
        notes=[
            *notes.on_what_was_tried(job, benchmark, layers),
            *notes.on_the_layers(layers, totals, job.format),
            *notes.on_the_benchmark(benchmark, delivery, job.format),
            *notes.on_a_missing_native_model(job, benchmark),
            *job.notes,
            *usage.notes(job, delivery),
            *notes.on_the_interface(job, fused, delivery),
            *fused.notes,
            *recovery,
        ],
        warnings=[
            *warnings(job, benchmark, summary, _share_in_format(job, layers, totals)),
            *usage.warnings(job, delivery),
            *cautions,
        ],
        cautions=cautions,
        task=job.task,
        options=job.options.model_dump(mode="json"),
        model=describe_model(job.source, fused_nodes=len(fused.lossless.graph)),
        samples=job.roles.counts(lossy.quantizer.statistics.samples if lossy.quantizer else 0),
        fusions=fused.fusions,
        candidates=[
            _describe_candidate(job, each, benchmark, delivery, uploaded)
            for each in benchmark.candidates
        ],
        shapes=_timings_by_shape(job, delivery),
        sample_shapes=[shapes_of(feed) for feed in job.timing_feeds],
        layers=layers,
        totals=totals,
        native_verification=(native and native.candidate.verification) or lossy.verification,
        environment=describe_environment(job.options.threads),
        regression=regression,
        graphs=graphs_of_job(job, fused, delivery, layers),
    )


def _share_in_format(job: Job, layers: Sequence[Layer], totals: Totals) -> float:
    """Of the weights' bytes, those that model.onnx holds in the job's format."""
    held = sum(each.before_bytes or 0 for each in layers if each.precision.startswith(job.format))
    return held / totals.before_bytes if totals.before_bytes else 1.0


def _summarize(job: Job, artifact: str, benchmark: Benchmark, delivery: Delivery) -> ModelSummary:
    model, timings = delivery.models[artifact], delivery.timings
    key = _timed_as(artifact, delivery)
    baseline, timing = (timings.of(name, ORIGINAL) if timings else None for name in (ORIGINAL, key))
    plain = timings.of(key, UNOPTIMIZED) if timings and UNOPTIMIZED in timings.rounds else None
    size = saved_size(model.path)
    return ModelSummary(
        outcome=model.candidate.outcome,
        baseline_ms=baseline.p50_ms if baseline else None,
        optimized_ms=timing.p50_ms if timing else None,
        speedup=timing.speedup if timing else None,
        speedup_ci=timing.speedup_ci if timing else None,
        sqnr_db=model.fidelity.metrics["sqnr_db"].value,
        size_ratio=size / job.source.size_bytes,
        verified_on=model.verified_on,
        candidate=model.candidate.name,
        baseline_p95_ms=baseline.p95_ms if baseline else None,
        optimized_p95_ms=timing.p95_ms if timing else None,
        speedup_over_unoptimized=plain.speedup if plain else None,
        noisy=timings is not None and timings.is_noisy(CONTROL, ORIGINAL),
        size_bytes=size,
        peak_memory_mb=benchmark.peak_memory_mb.get(model.candidate.name),
        fidelity=model.fidelity,
        timed_shapes=[shapes_of(feed) for feed in job.timing_feeds] if timings else [],
    )


def _timed_as(name: str, delivery: Delivery) -> str:
    """An unchanged file is the original, so any difference between their times is noise."""
    model = delivery.models.get(name)
    return ORIGINAL if model and model.candidate.outcome == "unchanged" else name


def _describe_candidate(
    job: Job, each: Candidate, benchmark: Benchmark, delivery: Delivery, uploaded: Mapping[str, str]
) -> report.Candidate:
    """`uploaded` has each layer's precision before any conversion."""
    timings = benchmark.timings

    def is_ahead(rival: Candidate) -> bool:
        """In speed, or in size where that is unknown."""
        if timings is None:
            return saved_size(rival.path) < size
        return timings.of(rival.name, ORIGINAL).speedup > timings.of(each.name, ORIGINAL).speedup

    rivals = [other for other in benchmark.candidates if each.is_native or not other.is_native]
    size = job.source.size_bytes if each.name == ORIGINAL else saved_size(each.path)
    converted = (
        {name: each.plan.layers[name].precision for name in each.plan.quantized}
        if each.plan
        else {}
    )
    built = (
        take_inventory(each.model, uploaded).precisions if each.model and not each.is_native else {}
    )
    precisions = [converted.get(name) or built.get(name, was) for name, was in uploaded.items()]
    artifact = (
        name for name, model in delivery.models.items() if model.candidate.name == each.name
    )
    return report.Candidate(
        name=each.name,
        precision=overall_precision(precisions),
        native=each.is_native,
        quantized_layers=sum(
            name in converted or was.startswith("int") for name, was in uploaded.items()
        ),
        timing=timings.of(each.name, ORIGINAL) if timings else None,
        size_bytes=size,
        size_ratio=size / job.source.size_bytes,
        peak_memory_mb=benchmark.peak_memory_mb.get(each.name),
        fidelity=each.assessment.fidelity,
        within_budget=not each.shortfalls,
        on_frontier=not any(is_ahead(rival) and rival.noise < each.noise for rival in rivals),
        delivered_as=next(artifact, None),
        verdict=delivery.verdicts[each.name],
    )


def _timings_by_shape(job: Job, delivery: Delivery) -> list[ShapeTiming]:
    if delivery.timings is None:
        return []
    return [
        ShapeTiming(
            shapes=shapes_of(feed),
            timings={
                name: delivery.timings.of(_timed_as(name, delivery), ORIGINAL, index)
                for name in (ORIGINAL, *delivery.models)
            },
        )
        for index, feed in enumerate(job.timing_feeds)
    ]
