"""Puts a comparison's report together. A takes the original's place, and B that of model.onnx."""

from collections.abc import Iterator

from fusewright.optimizer import artifacts
from fusewright.optimizer.comparison.layers import compare_layers
from fusewright.optimizer.comparison.measurements import Measurements
from fusewright.optimizer.comparison.pair import A, B, Pair, library_for
from fusewright.optimizer.fusion.normalize import working_copy
from fusewright.optimizer.gate.checks import accuracy_checks, judge_gate
from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.measure.slowdown import regression_in
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import ORIGINAL, Candidate, Report, Summary
from fusewright.optimizer.reporting.cautions import (
    misses_beside_the_gate,
    on_non_finite,
    on_the_budget,
)
from fusewright.optimizer.reporting.examples.choose import choose_examples
from fusewright.optimizer.reporting.graphs import describe_graphs
from fusewright.optimizer.reporting.inventory import overall_precision, take_inventory
from fusewright.optimizer.reporting.models import describe_model
from fusewright.optimizer.reporting.summary import report_of, summarize, timings_by_case
from fusewright.optimizer.reporting.verdicts import comparison_verdict
from fusewright.optimizer.text import NON_FINITE

_ONLY_FOR_OPTIMIZING = {"precision", "calibration_method", "exclude"}


def assemble_comparison(pair: Pair, measured: Measurements) -> Report:
    job, timings, feeds = pair.job, measured.timings, pair.job.workload.timing_feeds
    job.tracker.start(Stage.REPORT, "Writing the report")
    summary = _summarize(pair, measured)
    regression, limit = None, job.options.gate.max_regression_pct
    if limit is not None:
        regression = regression_in(timings, feeds, limit, pair.b.file_name, None)
    gate = judge_gate(summary, job.gate_limits, job.options.gate, regression)
    gate = gate.model_copy(update={"artifact": pair.b.file_name})
    misses = misses_beside_the_gate(job, summary.fidelity, is_gated=True)
    cautions = [*on_non_finite({B: summary}, A), *on_the_budget(B, misses, summary.fidelity)]
    table = compare_layers(pair)
    shown = {} if pair.is_one_model else {artifacts.MODEL: summary}
    return report_of(
        job,
        summary,
        cautions,
        kind="comparison",
        verdict=comparison_verdict(
            summary, gate, job.workload.task, job.workload.roles.generated, [B] if misses else []
        ),
        gate=gate,
        notes=[*_notes(pair, measured), *table.notes],
        warnings=[*job.workload.sample_warnings, *_warnings(pair, measured, summary)],
        model=describe_model(pair.a),
        compared=describe_model(pair.b),
        samples=job.workload.roles.counts(0).model_copy(update={"held_out": 0}),
        fusions=[],
        candidates=[_candidate(pair, measured, name) for name in (A, B)],
        shapes=timings_by_case(job, timings, [artifacts.MODEL]),
        layers=table.layers,
        totals=table.totals,
        examples=choose_examples(job, shown, {artifacts.MODEL: pair.files[B]}),
        native_verification=None,
        regression=regression,
        graphs=describe_graphs(pair.a.model, pair.b.model),
    )


def _summarize(pair: Pair, measured: Measurements) -> Summary:
    second = summarize(
        pair.job,
        artifacts.MODEL,
        measured.timings,
        measured.fidelity[B],
        pair.b.size_bytes,
        outcome="compared",
        candidate=B,
        verified_on=pair.job.runtime.describe(),
        peak_memory_mb=measured.peak_memory_mb[B],
    )
    return Summary(**dict(second), native=None)


def _candidate(pair: Pair, measured: Measurements, name: str) -> Candidate:
    model, key = (pair.a, ORIGINAL) if name == A else (pair.b, artifacts.MODEL)
    inventories = (take_inventory(working_copy(part)) for part in pair.sides[name])
    forms = [form for each in inventories for form in each.precisions.values()]
    return Candidate(
        name=name,
        precision=overall_precision(forms),
        native=any(map(library_for, pair.sides[name])),
        quantized_layers=sum(form.startswith("int") for form in forms),
        timing=measured.timings.of(key, ORIGINAL),
        size_bytes=model.size_bytes,
        size_ratio=model.size_bytes / pair.a.size_bytes,
        peak_memory_mb=measured.peak_memory_mb[name],
        fidelity=measured.fidelity[name],
        within_budget=not _missed(pair, measured, name),
        on_frontier=False,
        delivered_as=None,
        verdict="The reference." if name == A else "Judged against A.",
    )


def _missed(pair: Pair, measured: Measurements, name: str) -> list[str]:
    checks = accuracy_checks(measured.fidelity[name], pair.job.gate_limits)
    return [check.name for check in checks if not check.passed and check.value is not None]


def _notes(pair: Pair, measured: Measurements) -> Iterator[str]:
    if pair.is_one_model:
        yield "A and B are the same file, byte for byte, so B has the times of A."
    for name, model in ((A, pair.a), (B, pair.b)):
        if any(map(library_for, pair.sides[name])):
            yield f"{name} calls Fusewright's kernels, and ran with the installed library."
        outputs = (value.name for value in model.model.graph.outputs)
        if others := [output for output in outputs if output not in pair.a.outputs]:
            yield f"{name} also gives {listed(others)}: that was timed, but not judged."
    if measured.unmatched:
        yield (
            f"A computes {listed(measured.unmatched)} before a selection or a saturating "
            "activation, and B has other names there, so B is judged on its outputs alone."
        )


def _warnings(pair: Pair, measured: Measurements, summary: Summary) -> Iterator[str]:
    given = pair.job.options.model_dump(exclude_defaults=True)
    if unused := sorted(given.keys() & _ONLY_FOR_OPTIMIZING):
        yield f"A comparison optimizes nothing, so it ignored {listed(unused)}."
    if pair.job.workload.roles.generated:
        yield (
            "No samples were sent, so fidelity rests on generated inputs. That says little about "
            "a quantized model: send real inputs as evaluation samples."
        )
    if summary.noisy:
        yield (
            "The machine was busy: A, timed against itself, did not come out level. "
            "Compare on a quiet machine for sharper latencies."
        )
    if measured.fidelity[A].non_finite_outputs:
        yield f"A gives {NON_FINITE} with the runtime's default optimizations, but not without."
    elif missed := _missed(pair, measured, A):
        yield (
            f"Even A, with the runtime's default optimizations, misses {missed[0]} against its "
            "own plain run. Its integer ops may saturate."
        )
