"""Puts the report together."""

from datetime import UTC, datetime

from optimizer import artifacts
from optimizer.baseline import time_against_baseline
from optimizer.delivery import CONTROL, UNOPTIMIZED, Delivery
from optimizer.evidence import sentences
from optimizer.evidence.graphs import graphs_of_job
from optimizer.evidence.layers import describe_layers
from optimizer.evidence.models import describe_model
from optimizer.fusion.fuse import Fused
from optimizer.graph.files import saved_size
from optimizer.job import Job
from optimizer.measure.environment import describe_environment
from optimizer.progress import Stage
from optimizer.report import (
    Candidate,
    Environment,
    ModelSummary,
    Report,
    ShapeTiming,
    Summary,
)
from optimizer.search.contender import ORIGINAL, Contender
from optimizer.search.contest import Contest
from optimizer.search.gate import judge_gate
from optimizer.search.int8 import Int8Result


def assemble_report(
    job: Job, fused: Fused, int8: Int8Result, contest: Contest, delivery: Delivery
) -> Report:
    job.tracker.start(Stage.REPORT, "Writing the report")
    environment = describe_environment(job.options.threads)
    summaries = {
        name: _summarize(job, name, contest, delivery, environment) for name in delivery.models
    }
    summary = Summary(
        **dict(summaries[artifacts.MODEL]), native=summaries.get(artifacts.NATIVE_MODEL)
    )
    regression = time_against_baseline(job, summary, delivery)
    gate = judge_gate(summary, job.gate_limits, job.options.gate, regression)
    layers = describe_layers(job, fused.model, int8, delivery.models[artifacts.MODEL])
    has_int8 = any(each.outcome == "quantized" for each in summaries.values())
    recovery = int8.findings.notes if has_int8 else []
    return Report(
        created_at=datetime.now(UTC),
        duration_s=job.clock.elapsed_s,
        verdict=sentences.verdict(summary, gate),
        summary=summary,
        gate=gate,
        notes=[*sentences.notes(contest, delivery, layers), *recovery, *job.notes, *fused.notes],
        warnings=[*job.warnings, *sentences.warnings(job, contest, summary)],
        task=job.task,
        options=job.options.model_dump(mode="json"),
        model=describe_model(job.source, fused_nodes=len(fused.lossless.graph)),
        samples=job.roles.counts(int8.quantizer.statistics.samples if int8.quantizer else 0),
        fusions=fused.fusions,
        candidates=[
            _describe_candidate(job, each, contest, delivery) for each in contest.contenders
        ],
        shapes=_timings_by_shape(job, delivery),
        layers=layers,
        native_verification=int8.verification,
        environment=environment,
        regression=regression,
        graphs=graphs_of_job(job, fused, delivery, layers),
    )


def _summarize(
    job: Job, artifact: str, contest: Contest, delivery: Delivery, environment: Environment
) -> ModelSummary:
    model, laps = delivery.models[artifact], delivery.laps
    baseline, timing = laps.timing(ORIGINAL, ORIGINAL), laps.timing(artifact, ORIGINAL)
    size = saved_size(model.path)
    return ModelSummary(
        outcome=model.contender.outcome,
        baseline_ms=baseline.p50_ms,
        optimized_ms=timing.p50_ms,
        speedup=timing.speedup,
        speedup_ci=timing.speedup_ci,
        sqnr_db=model.fidelity.metrics["sqnr_db"].value,
        size_ratio=size / job.source.size_bytes,
        verified_on=f"ONNX Runtime {environment.onnxruntime} on {environment.cpu}",
        candidate=model.contender.name,
        baseline_p95_ms=baseline.p95_ms,
        optimized_p95_ms=timing.p95_ms,
        speedup_over_unoptimized=laps.timing(artifact, UNOPTIMIZED).speedup,
        noisy=laps.is_noisy(CONTROL, ORIGINAL),
        size_bytes=size,
        peak_memory_mb=contest.peak_memory_mb[model.contender.name],
        fidelity=model.fidelity,
    )


def _describe_candidate(
    job: Job, each: Contender, contest: Contest, delivery: Delivery
) -> Candidate:
    def speedup(contender: Contender) -> float:
        return contest.laps.timing(contender.name, ORIGINAL).speedup

    rivals = [other for other in contest.contenders if each.is_native or not other.is_native]
    size = job.source.size_bytes if each.name == ORIGINAL else saved_size(each.path)
    quantized = len(each.plan.quantized) if each.plan else 0
    is_mixed = each.plan is not None and 0 < quantized < len(each.plan.layers)
    artifact = (
        name for name, model in delivery.models.items() if model.contender.name == each.name
    )
    return Candidate(
        name=each.name,
        precision="fp32" if each.outcome != "quantized" else "mixed" if is_mixed else "int8",
        native=each.is_native,
        quantized_layers=quantized,
        timing=contest.laps.timing(each.name, ORIGINAL),
        size_bytes=size,
        size_ratio=size / job.source.size_bytes,
        peak_memory_mb=contest.peak_memory_mb[each.name],
        fidelity=each.assessment.fidelity,
        within_budget=not each.shortfalls,
        on_frontier=not any(speedup(r) > speedup(each) and r.noise < each.noise for r in rivals),
        delivered_as=next(artifact, None),
        verdict=delivery.verdicts[each.name],
    )


def _timings_by_shape(job: Job, delivery: Delivery) -> list[ShapeTiming]:
    return [
        ShapeTiming(
            shapes={name: list(array.shape) for name, array in feed.items()},
            timings={
                name: delivery.laps.timing(name, ORIGINAL, index)
                for name in (ORIGINAL, *delivery.models)
            },
        )
        for index, feed in enumerate(job.timing_feeds)
    ]
