"""Puts the report together."""

from collections.abc import Sequence
from datetime import UTC, datetime

from optimizer import artifacts
from optimizer.baseline import time_against_baseline
from optimizer.delivery import CONTROL, UNOPTIMIZED, Delivery
from optimizer.evidence.graphs import graphs_of_job
from optimizer.evidence.layers import describe_layers
from optimizer.evidence.models import describe_model
from optimizer.evidence.notes import notes
from optimizer.evidence.verdicts import job_verdict
from optimizer.evidence.warnings import warnings
from optimizer.fusion.fuse import Fused
from optimizer.graph.files import saved_size
from optimizer.job import Job
from optimizer.measure.environment import describe_environment
from optimizer.measure.session import shapes_of
from optimizer.progress import Stage
from optimizer.report import Candidate, Layer, ModelSummary, Report, ShapeTiming, Summary
from optimizer.search.contender import ORIGINAL, Contender
from optimizer.search.contest import Contest
from optimizer.search.findings import Lossy
from optimizer.search.gate import judge_gate


def assemble_report(
    job: Job, fused: Fused, lossy: Lossy, contest: Contest, delivery: Delivery
) -> Report:
    job.tracker.start(Stage.REPORT, "Writing the report")
    summaries = {name: _summarize(job, name, contest, delivery) for name in delivery.models}
    summary = Summary(
        **dict(summaries[artifacts.MODEL]), native=summaries.get(artifacts.NATIVE_MODEL)
    )
    regression = time_against_baseline(job, summary, delivery)
    gate = judge_gate(summary, job.gate_limits, job.options.gate, regression)
    layers = describe_layers(job, fused.model, lossy, delivery.models[artifacts.MODEL])
    is_lossy = any(each.outcome == "quantized" for each in summaries.values())
    recovery = lossy.findings.notes if is_lossy else []
    return Report(
        created_at=datetime.now(UTC),
        duration_s=job.clock.elapsed_s,
        verdict=job_verdict(summary, gate, job.task, job.format),
        summary=summary,
        gate=gate,
        notes=[*notes(contest, delivery, layers, job.format), *job.notes, *fused.notes, *recovery],
        warnings=[
            *warnings(job, contest, summary, _share_in_format(job, lossy, layers)),
            *job.cautions,
        ],
        cautions=job.cautions,
        task=job.task,
        options=job.options.model_dump(mode="json"),
        model=describe_model(job.source, fused_nodes=len(fused.lossless.graph)),
        samples=job.roles.counts(lossy.quantizer.statistics.samples if lossy.quantizer else 0),
        fusions=fused.fusions,
        candidates=[
            _describe_candidate(job, each, contest, delivery) for each in contest.contenders
        ],
        shapes=_timings_by_shape(job, delivery),
        sample_shapes=[shapes_of(feed) for feed in job.timing_feeds],
        layers=layers,
        native_verification=lossy.verification,
        environment=describe_environment(job.options.threads),
        regression=regression,
        graphs=graphs_of_job(job, fused, delivery, layers),
    )


def _share_in_format(job: Job, lossy: Lossy, layers: Sequence[Layer]) -> float:
    """Of the layers' weights, those that model.onnx holds in the job's format."""
    known = lossy.quantizer.layers if lossy.quantizer else {}
    sizes = {name: layer.weights.size for name, layer in known.items()}
    held = sum(sizes.get(each.name, 0) for each in layers if each.precision.startswith(job.format))
    return held / sum(sizes.values()) if sizes else 1.0


def _summarize(job: Job, artifact: str, contest: Contest, delivery: Delivery) -> ModelSummary:
    model, laps = delivery.models[artifact], delivery.laps
    baseline, timing = (
        laps.timing(name, ORIGINAL) if laps else None for name in (ORIGINAL, artifact)
    )
    plain = laps.timing(artifact, UNOPTIMIZED) if laps and UNOPTIMIZED in laps.rounds else None
    size = saved_size(model.path)
    return ModelSummary(
        outcome=model.contender.outcome,
        baseline_ms=baseline.p50_ms if baseline else None,
        optimized_ms=timing.p50_ms if timing else None,
        speedup=timing.speedup if timing else None,
        speedup_ci=timing.speedup_ci if timing else None,
        sqnr_db=model.fidelity.metrics["sqnr_db"].value,
        size_ratio=size / job.source.size_bytes,
        verified_on=model.verified_on,
        candidate=model.contender.name,
        baseline_p95_ms=baseline.p95_ms if baseline else None,
        optimized_p95_ms=timing.p95_ms if timing else None,
        speedup_over_unoptimized=plain.speedup if plain else None,
        noisy=laps is not None and laps.is_noisy(CONTROL, ORIGINAL),
        size_bytes=size,
        peak_memory_mb=contest.peak_memory_mb.get(model.contender.name),
        fidelity=model.fidelity,
    )


def _describe_candidate(
    job: Job, each: Contender, contest: Contest, delivery: Delivery
) -> Candidate:
    laps = contest.laps

    def is_ahead(rival: Contender) -> bool:
        """In speed, or in size where that is unknown."""
        if laps is None:
            return saved_size(rival.path) < size
        return laps.timing(rival.name, ORIGINAL).speedup > laps.timing(each.name, ORIGINAL).speedup

    rivals = [other for other in contest.contenders if each.is_native or not other.is_native]
    size = job.source.size_bytes if each.name == ORIGINAL else saved_size(each.path)
    quantized = len(each.plan.quantized) if each.plan else 0
    is_mixed = each.plan is not None and 0 < quantized < len(each.plan.layers)
    artifact = (
        name for name, model in delivery.models.items() if model.contender.name == each.name
    )
    return Candidate(
        name=each.name,
        precision="fp32" if each.outcome != "quantized" else "mixed" if is_mixed else job.format,
        native=each.is_native,
        quantized_layers=quantized,
        timing=laps.timing(each.name, ORIGINAL) if laps else None,
        size_bytes=size,
        size_ratio=size / job.source.size_bytes,
        peak_memory_mb=contest.peak_memory_mb.get(each.name),
        fidelity=each.assessment.fidelity,
        within_budget=not each.shortfalls,
        on_frontier=not any(is_ahead(rival) and rival.noise < each.noise for rival in rivals),
        delivered_as=next(artifact, None),
        verdict=delivery.verdicts[each.name],
    )


def _timings_by_shape(job: Job, delivery: Delivery) -> list[ShapeTiming]:
    if delivery.laps is None:
        return []
    return [
        ShapeTiming(
            shapes=shapes_of(feed),
            timings={
                name: delivery.laps.timing(name, ORIGINAL, index)
                for name in (ORIGINAL, *delivery.models)
            },
        )
        for index, feed in enumerate(job.timing_feeds)
    ]
