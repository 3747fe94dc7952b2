"""Puts the report together."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from optimizer import artifacts
from optimizer.baseline import time_against_baseline
from optimizer.delivery import CONTROL, UNOPTIMIZED, Delivery
from optimizer.evidence import notes, usage
from optimizer.evidence.cautions import misses_beside_the_gate, on_non_finite, on_the_budget
from optimizer.evidence.disagreement import disagreements
from optimizer.evidence.graphs import graphs_of_job
from optimizer.evidence.inventory import overall_precision, take_inventory
from optimizer.evidence.layers import describe_layers
from optimizer.evidence.models import describe_model
from optimizer.evidence.verdicts import job_verdict
from optimizer.evidence.warnings import warnings
from optimizer.fusion.fuse import Fused
from optimizer.graph.files import saved_size
from optimizer.job import Job
from optimizer.measure.environment import describe_environment
from optimizer.measure.session import shapes_of
from optimizer.progress import Stage
from optimizer.report import Candidate, Layer, ModelSummary, Report, ShapeTiming, Summary, Totals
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
    misses = {
        name: misses_beside_the_gate(job, each.fidelity, is_gated=name == gate.artifact)
        for name, each in summaries.items()
    }
    cautions = [*on_non_finite(summaries, "the original"), *disagreements(delivery)]
    for name, missed in misses.items():
        cautions += on_the_budget(name, missed, summaries[name].fidelity)
    layers, totals = describe_layers(job, fused, lossy, delivery.models[artifacts.MODEL])
    uploaded = take_inventory(fused.model).precisions
    recovery = lossy.findings.notes if delivery.lossy else []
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
            *notes.on_what_was_tried(job, contest, layers),
            *notes.on_the_layers(layers, totals, job.format),
            *notes.on_the_contest(contest, delivery, job.format),
            *notes.on_a_missing_native_model(job, contest),
            *job.notes,
            *usage.notes(job, delivery),
            *notes.on_the_interface(job, fused, delivery),
            *fused.notes,
            *recovery,
        ],
        warnings=[
            *warnings(job, contest, summary, _share_in_format(job, layers, totals)),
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
            _describe_candidate(job, each, contest, delivery, uploaded)
            for each in contest.contenders
        ],
        shapes=_timings_by_shape(job, delivery),
        sample_shapes=[shapes_of(feed) for feed in job.timing_feeds],
        layers=layers,
        totals=totals,
        native_verification=(native and native.contender.verification) or lossy.verification,
        environment=describe_environment(job.options.threads),
        regression=regression,
        graphs=graphs_of_job(job, fused, delivery, layers),
    )


def _share_in_format(job: Job, layers: Sequence[Layer], totals: Totals) -> float:
    """Of the weights' bytes, those that model.onnx holds in the job's format."""
    held = sum(each.before_bytes or 0 for each in layers if each.precision.startswith(job.format))
    return held / totals.before_bytes if totals.before_bytes else 1.0


def _summarize(job: Job, artifact: str, contest: Contest, delivery: Delivery) -> ModelSummary:
    model, laps = delivery.models[artifact], delivery.laps
    lap = _lap_of(artifact, delivery)
    baseline, timing = (laps.timing(name, ORIGINAL) if laps else None for name in (ORIGINAL, lap))
    plain = laps.timing(lap, UNOPTIMIZED) if laps and UNOPTIMIZED in laps.rounds else None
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
        timed_shapes=[shapes_of(feed) for feed in job.timing_feeds] if laps else [],
    )


def _lap_of(name: str, delivery: Delivery) -> str:
    """An unchanged file is the original, so any difference between their times is noise."""
    model = delivery.models.get(name)
    return ORIGINAL if model and model.contender.outcome == "unchanged" else name


def _describe_candidate(
    job: Job, each: Contender, contest: Contest, delivery: Delivery, uploaded: Mapping[str, str]
) -> Candidate:
    """`uploaded` has each layer's precision before any conversion."""
    laps = contest.laps

    def is_ahead(rival: Contender) -> bool:
        """In speed, or in size where that is unknown."""
        if laps is None:
            return saved_size(rival.path) < size
        return laps.timing(rival.name, ORIGINAL).speedup > laps.timing(each.name, ORIGINAL).speedup

    rivals = [other for other in contest.contenders if each.is_native or not other.is_native]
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
        name for name, model in delivery.models.items() if model.contender.name == each.name
    )
    return Candidate(
        name=each.name,
        precision=overall_precision(precisions),
        native=each.is_native,
        quantized_layers=sum(
            name in converted or was.startswith("int") for name, was in uploaded.items()
        ),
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
                name: delivery.laps.timing(_lap_of(name, delivery), ORIGINAL, index)
                for name in (ORIGINAL, *delivery.models)
            },
        )
        for index, feed in enumerate(job.timing_feeds)
    ]
