"""The report on a model in several parts, from the reports on each of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fusewright.optimizer import artifacts
from fusewright.optimizer.artifacts import FUSED_MODEL, MODEL, NATIVE_MODEL, of_part
from fusewright.optimizer.gate.checks import failed_checks
from fusewright.optimizer.graph.files import saved_size
from fusewright.optimizer.job import Job
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import (
    ORIGINAL,
    Candidate,
    Fusion,
    ModelSummary,
    NativeVerification,
    Outcome,
    Part,
    Report,
    Summary,
    Totals,
)
from fusewright.optimizer.reporting import warnings
from fusewright.optimizer.reporting.assemble import delivered_summaries, judgement
from fusewright.optimizer.reporting.examples.choose import choose_examples
from fusewright.optimizer.reporting.inventory import overall_precision
from fusewright.optimizer.reporting.models import describe_model
from fusewright.optimizer.reporting.summary import report_of, summarize, timings_by_case
from fusewright.optimizer.runtimes.session import shapes_of
from fusewright.optimizer.selection.parts import WholeDelivery

_OUTCOMES: tuple[Outcome, ...] = ("quantized", "fused", "unchanged")
_ARTIFACT = re.compile(r"(?<![\w.+-])(?:" + "|".join(map(re.escape, artifacts.MODELS)) + ")")


def assemble_whole(job: Job, delivery: WholeDelivery, reports: Sequence[Report]) -> Report:
    job.tracker.start(Stage.REPORT, "Writing the report")
    workload, timings = job.workload, delivery.timings
    parts = [*map(_part, reports)]
    summaries = {name: _summarize(job, name, delivery, parts) for name in delivery.files}
    summary = Summary(**dict(summaries[MODEL]), native=summaries.get(NATIVE_MODEL))
    names = (name for x in parts for name in (x.name, x.native_name, x.fused_name) if name)
    folder = delivery.files[MODEL][0][0].parent
    return report_of(
        job,
        summary,
        **judgement(job, summary, delivery.files),
        notes=[*_of_parts(parts, (each.notes for each in reports))],
        warnings=[
            *warnings.on_the_samples(workload),
            *_of_parts(parts, (each.warnings for each in reports)),
        ],
        model=describe_model(workload.source),
        samples=workload.roles.counts(max(each.samples.calibration for each in reports)),
        fusions=_joined_fusions(reports),
        candidates=[
            _candidate(job, name, delivery, reports, summary) for name in (ORIGINAL, *summaries)
        ],
        shapes=timings_by_case(job, timings, [*summaries]) if timings else [],
        sample_shapes=[shapes_of(feed) for feed in workload.timing_feeds],
        layers=[
            x.model_copy(update={"part": r.model.file_name}) for r in reports for x in r.layers
        ],
        totals=joined_totals([each.totals for each in reports if each.totals]),
        native_verification=_joined_verifications(reports),
        runtime_needs=[
            need.model_copy(update={"file": of_part(each.model.file_name, need.file)})
            for each in reports
            for need in each.runtime_needs
        ],
        examples=choose_examples(job, summaries, delivery.files),
        parts=parts,
        files=[
            x for name in names for x in (name, artifacts.weights_of(name)) if (folder / x).exists()
        ],
    )


def _part(report: Report) -> Part:
    name = report.model.file_name
    return Part(
        name=of_part(name, MODEL),
        native_name=of_part(name, NATIVE_MODEL) if report.summary.native else None,
        fused_name=of_part(name, FUSED_MODEL),
        model=report.model,
        summary=report.summary,
        candidates=[
            x.model_copy(update={"verdict": _renamed(x.verdict, name)}) for x in report.candidates
        ],
        graphs=report.graphs,
    )


def _renamed(sentence: str, part: str) -> str:
    """A part's own report calls its files by the names of a single model's."""
    return _ARTIFACT.sub(lambda found: of_part(part, found[0]), sentence)


def _of_parts(parts: Sequence[Part], sentences: Iterable[Sequence[str]]) -> Iterator[str]:
    """What all parts say alike is said once."""
    saying = defaultdict(list)
    for part, its in zip(parts, sentences, strict=True):
        for sentence in its:
            saying[_renamed(sentence, part.name)].append(part.name)
    for sentence, names in saying.items():
        is_plain = len(names) == len(parts) or names[0].removesuffix("onnx") in sentence
        yield sentence if is_plain else f"{', '.join(names)}: {sentence}"


def _in_set(part: Part, name: str) -> ModelSummary:
    return delivered_summaries(part.summary).get(name, part.summary)


def _summarize(job: Job, name: str, delivery: WholeDelivery, parts: Sequence[Part]) -> ModelSummary:
    members, timings = [_in_set(part, name) for part in parts], delivery.timings
    outcome = min((each.outcome for each in members), key=_OUTCOMES.index)
    if timings and outcome == "unchanged":
        timings = timings.with_same_times(name, ORIGINAL)
    return summarize(
        job,
        name,
        timings,
        delivery.fidelity[name],
        sum(saved_size(path) for path, _ in delivery.files[name]),
        outcome=outcome,
        candidate=" + ".join(each.candidate for each in members),
        verified_on=delivery.verified_on[name],
        peak_memory_mb=None,
    )


def _candidate(
    job: Job, name: str, delivery: WholeDelivery, reports: Sequence[Report], summary: Summary
) -> Candidate:
    """A set of files. The original's fidelity is that of its last part, on the held-out samples."""
    timing = delivery.timings.of(name, ORIGINAL) if delivery.timings else None
    if name == ORIGINAL:
        size = job.workload.source.size_bytes
        own = {"timing": timing, "size_bytes": size, "peak_memory_mb": None, "delivered_as": None}
        return reports[-1].candidates[0].model_copy(update=own)
    model = delivered_summaries(summary)[name]
    by_artifact = ({each.delivered_as: each for each in report.candidates} for report in reports)
    members = [each.get(name, each[MODEL]) for each in by_artifact]
    return Candidate(
        name=model.candidate,
        precision=overall_precision(each.precision for each in members),
        native=name == NATIVE_MODEL,
        quantized_layers=sum(each.quantized_layers for each in members),
        timing=timing,
        size_bytes=model.size_bytes,
        size_ratio=model.size_ratio,
        peak_memory_mb=None,
        fidelity=model.fidelity,
        within_budget=not failed_checks(model.fidelity, job.limits),
        on_frontier=True,
        delivered_as=name,
        verdict="The parts that were delivered, judged together on the evaluation samples.",
    )


def _joined_fusions(reports: Sequence[Report]) -> list[Fusion]:
    by_rule: dict[str, Fusion] = {}
    for fusion in (each for report in reports for each in report.fusions):
        if known := by_rule.get(fusion.rule):
            both = {
                "fired": known.fired + fusion.fired,
                "declined": known.declined + fusion.declined,
            }
            fusion = known.model_copy(update=both | {"left_out": known.left_out or fusion.left_out})
        by_rule[fusion.rule] = fusion
    return [*by_rule.values()]


def joined_totals(totals: Sequence[Totals]) -> Totals:
    columns = {name: [getattr(each, name) for each in totals] for name in Totals.model_fields}
    return Totals(**{name: None if None in its else sum(its) for name, its in columns.items()})


def _joined_verifications(reports: Sequence[Report]) -> NativeVerification | None:
    checked = [each.native_verification for each in reports if each.native_verification]
    both = {
        "layers": [layer for each in checked for layer in each.layers],
        "declined": [node for each in checked for node in each.declined],
    }
    return checked[0].model_copy(update=both) if checked else None
