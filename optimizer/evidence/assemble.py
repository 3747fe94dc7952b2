"""Puts the report together."""

from datetime import UTC, datetime

import onnx_ir as ir

from optimizer import artifacts
from optimizer.delivery import CONTROL, UNOPTIMIZED, Delivery
from optimizer.evidence import sentences
from optimizer.evidence.layers import describe_layers
from optimizer.fusion.fuse import Fused
from optimizer.graph.files import saved_size
from optimizer.graph.query import name_of, standard_opset
from optimizer.job import Job
from optimizer.measure.environment import describe_environment
from optimizer.progress import Stage
from optimizer.report import (
    Candidate,
    Environment,
    ModelDescription,
    ModelSummary,
    Report,
    ShapeTiming,
    Summary,
    TensorDescription,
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
    gate = judge_gate(summary, job.gate_limits, job.options.gate)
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
        model=_describe_model(job, fused),
        samples=job.roles.counts(int8.quantizer.statistics.samples if int8.quantizer else 0),
        fusions=fused.fusions,
        candidates=[
            _describe_candidate(job, each, contest, delivery) for each in contest.contenders
        ],
        shapes=_timings_by_shape(job, delivery),
        layers=layers,
        native_verification=int8.verification,
        environment=environment,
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


def _describe_model(job: Job, fused: Fused) -> ModelDescription:
    source, graph = job.source, job.source.model.graph
    required = {spec.name for spec in source.inputs}
    return ModelDescription(
        file_name=source.file_name,
        size_bytes=source.size_bytes,
        opset=standard_opset(source.model),
        nodes=len(graph),
        fused_nodes=len(fused.lossless.graph),
        inputs=[_describe_tensor(value) for value in graph.inputs if value.name in required],
        outputs=[
            _describe_tensor(value) for value in graph.outputs if value.name in source.outputs
        ],
    )


def _describe_tensor(value: ir.Value) -> TensorDescription:
    is_tensor = isinstance(value.type, ir.TensorType) and value.dtype is not None
    shape = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    return TensorDescription(
        name=name_of(value),
        type=str(value.dtype if is_tensor else value.type).lower(),
        shape=None if value.shape is None else shape,
    )
