"""Puts the report together."""

from collections.abc import Mapping, Sequence
from typing import Any

from fusewright.optimizer import artifacts
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.gate.checks import judge_gate
from fusewright.optimizer.graph.files import saved_size
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import Timings
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import ORIGINAL, Layer, ModelSummary, Report, Summary, Totals
from fusewright.optimizer.reporting import notes, portability, usage, warnings
from fusewright.optimizer.reporting.candidates import describe_candidates
from fusewright.optimizer.reporting.cautions import (
    misses_beside_the_gate,
    on_non_finite,
    on_slower_phases,
    on_the_budget,
)
from fusewright.optimizer.reporting.disagreement import disagreements
from fusewright.optimizer.reporting.examples.choose import choose_examples
from fusewright.optimizer.reporting.graphs import graphs_of_job
from fusewright.optimizer.reporting.layers import describe_layers
from fusewright.optimizer.reporting.models import describe_model
from fusewright.optimizer.reporting.render.figures import SETS
from fusewright.optimizer.reporting.summary import report_of, summarize, timings_by_case
from fusewright.optimizer.reporting.verdicts import job_verdict
from fusewright.optimizer.runtimes.session import shapes_of
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.selection.baseline import time_against_baseline
from fusewright.optimizer.selection.delivery import Delivery


def assemble_report(job: Job, fused: Fused, searched: SearchResult, delivery: Delivery) -> Report:
    job.tracker.start(Stage.REPORT, "Writing the report")
    timings, portable = delivery.timings, delivery.models[artifacts.MODEL]
    if timings and portable.candidate.outcome == "unchanged":
        timings = timings.with_same_times(artifacts.MODEL, ORIGINAL)
    summaries = {name: _summarize(job, name, delivery, timings) for name in delivery.models}
    summary = Summary(
        **dict(summaries[artifacts.MODEL]), native=summaries.get(artifacts.NATIVE_MODEL)
    )
    files = {name: [(x.path, x.candidate.ops_library)] for name, x in delivery.models.items()}
    judged = judgement(job, summary, files, [*disagreements(job, delivery)])
    layers, totals = describe_layers(job, fused, searched, portable)
    found = [*searched.findings, *delivery.benchmark.dropped, *delivery.findings]
    native = delivery.models.get(artifacts.NATIVE_MODEL)
    verification = (native and native.candidate.verification) or searched.verification
    calibrated_on = searched.quantizer.statistics.samples if searched.quantizer else 0
    needs = portability.runtime_needs(job, delivery)
    return report_of(
        job,
        summary,
        **judged,
        notes=[
            *notes.on_what_was_tried(job, delivery.benchmark, layers),
            *notes.on_the_layers(layers, totals, job.format),
            *notes.on_the_benchmark(delivery, job.format),
            *notes.on_a_missing_native_model(job, delivery.benchmark),
            *notes.on_the_findings(job, found, is_lossy=bool(delivery.lossy)),
            *portability.notes(needs),
            *notes.on_blockwise_layers(job, delivery),
            *usage.notes(job, delivery),
            *notes.on_the_interface(job, fused, delivery),
            *notes.on_the_fusion(job.workload.source, fused),
        ],
        warnings=[
            *warnings.on_the_target(job, summary),
            *warnings.on_the_samples(job.workload),
            *warnings.on_the_findings(job, found, verification),
            *warnings.on_the_format(job, summary, _share_in_format(job, layers, totals)),
            *warnings.on_unchecked_layers(job, searched, delivery),
            *warnings.on_time(job, summary),
            *warnings.on_fidelity(job, summary),
            *warnings.on_the_original(job, delivery.benchmark, summary),
            *usage.warnings(job, delivery),
        ],
        model=describe_model(job.workload.source, fused_nodes=len(fused.lossless.graph)),
        samples=job.workload.roles.counts(calibrated_on),
        fusions=[*fused.fusions, *delivery.tuning],
        candidates=describe_candidates(job, fused, delivery),
        shapes=timings_by_case(job, timings, [*summaries]) if timings else [],
        sample_shapes=[shapes_of(feed) for feed in job.workload.timing_feeds],
        layers=layers,
        totals=totals,
        examples=choose_examples(job, summaries, files),
        native_verification=verification,
        runtime_needs=needs,
        graphs=graphs_of_job(job, fused, delivery, layers),
    )


def judgement(
    job: Job, summary: Summary, files: Mapping[str, Sequence[Model]], doubts: Sequence[str] = ()
) -> dict[str, Any]:
    """The report's gate, and what is said of it. `files` are those of each delivered model."""
    regression = time_against_baseline(job, summary, files)
    gate = judge_gate(summary, job.gate_limits, job.options.gate, regression)
    summaries = delivered_summaries(summary)
    misses = {
        name: misses_beside_the_gate(job, each.fidelity, is_gated=name == gate.artifact)
        for name, each in summaries.items()
    }
    called = {name: f"the {SETS[name]}" if job.workload.parts else name for name in summaries}
    cautions = [
        *on_non_finite({called[n]: x for n, x in summaries.items()}, "the original"),
        *doubts,
    ]
    for name, missed in misses.items():
        cautions += on_the_budget(called[name], missed, summaries[name].fidelity)
        cautions += on_slower_phases(called[name], summaries[name])
    cautions = [f"T{each[1:]}" if each.startswith("the ") else each for each in cautions]
    verdict = job_verdict(
        summary,
        gate,
        job.workload.task,
        job.format,
        precision=job.options.precision,
        has_samples=bool(job.workload.roles.calibration),
        over_budget=[called[name] for name in misses if misses[name]],
    )
    return {"cautions": cautions, "verdict": verdict, "gate": gate, "regression": regression}


def delivered_summaries(summary: Summary) -> dict[str, ModelSummary]:
    native = {artifacts.NATIVE_MODEL: summary.native} if summary.native else {}
    return {artifacts.MODEL: summary, **native}


def _share_in_format(job: Job, layers: Sequence[Layer], totals: Totals) -> float:
    """Of the weights' bytes, those that model.onnx holds in the job's format."""
    held = sum(each.before_bytes or 0 for each in layers if each.precision.startswith(job.format))
    return held / totals.before_bytes if totals.before_bytes else 1.0


def _summarize(job: Job, name: str, delivery: Delivery, timings: Timings | None) -> ModelSummary:
    model = delivery.models[name]
    return summarize(
        job,
        name,
        timings,
        model.fidelity,
        saved_size(model.path),
        outcome=model.candidate.outcome,
        candidate=model.candidate.name,
        verified_on=model.verified_on,
        peak_memory_mb=delivery.benchmark.peak_memory_mb.get(model.candidate.name),
    )
