"""Puts a comparison's report together. A takes the original's place, and B that of model.onnx."""

from collections.abc import Iterator
from datetime import UTC, datetime

from optimizer import artifacts
from optimizer.comparison.pair import A, B, Pair, library_for
from optimizer.comparison.trial import Trial
from optimizer.evidence.cautions import misses_beside_the_gate, on_non_finite, on_the_budget
from optimizer.evidence.graphs import describe_graphs
from optimizer.evidence.inventory import overall_precision, take_inventory
from optimizer.evidence.models import describe_model
from optimizer.evidence.verdicts import comparison_verdict
from optimizer.fusion.normalize import working_copy
from optimizer.intake.uploads import listed
from optimizer.measure.duel import CONTROL, NEW, OLD, regression_in
from optimizer.measure.environment import describe_environment
from optimizer.measure.session import shapes_of
from optimizer.progress import Stage
from optimizer.render.text import NON_FINITE
from optimizer.report import Candidate, Report, SampleCounts, ShapeTiming, Summary
from optimizer.search.contender import ORIGINAL
from optimizer.search.gate import accuracy_checks, judge_gate


def assemble_comparison(pair: Pair, trial: Trial) -> Report:
    job, laps = pair.job, trial.laps
    job.tracker.start(Stage.REPORT, "Writing the report")
    summary = _summarize(pair, trial)
    regression, limit = None, job.options.gate.max_regression_pct
    if limit is not None:
        regression = regression_in(laps, job.timing_feeds, limit, pair.b.file_name, None)
    gate = judge_gate(summary, job.gate_limits, job.options.gate, regression)
    gate = gate.model_copy(update={"artifact": pair.b.file_name})
    misses = misses_beside_the_gate(job, summary.fidelity, is_gated=True)
    cautions = [
        *on_non_finite({B: summary}, A),
        *on_the_budget(B, misses, summary.fidelity),
    ]
    return Report(
        kind="comparison",
        created_at=datetime.now(UTC),
        duration_s=job.clock.elapsed_s,
        verdict=comparison_verdict(
            summary, gate, job.task, job.roles.generated, [B] if misses else []
        ),
        summary=summary.model_copy(update={"cautions": cautions}),
        gate=gate,
        notes=[*_notes(pair), *job.notes],
        warnings=[*job.warnings, *_warnings(pair, trial, summary), *cautions],
        cautions=cautions,
        task=job.task,
        options=job.options.model_dump(mode="json"),
        model=describe_model(pair.a),
        compared=describe_model(pair.b),
        samples=SampleCounts(
            calibration=0,
            held_out=0,
            evaluation=len(job.roles.evaluation),
            generated=job.roles.generated,
        ),
        fusions=[],
        candidates=[_candidate(pair, trial, name) for name in (A, B)],
        shapes=[
            ShapeTiming(
                shapes=shapes_of(feed),
                timings={
                    ORIGINAL: laps.timing(OLD, OLD, index),
                    artifacts.MODEL: laps.timing(NEW, OLD, index),
                },
            )
            for index, feed in enumerate(job.timing_feeds)
        ],
        layers=[],
        native_verification=None,
        environment=describe_environment(job.options.threads),
        regression=regression,
        graphs=describe_graphs(pair.a.model, pair.b.model),
    )


def _summarize(pair: Pair, trial: Trial) -> Summary:
    baseline, timing = trial.laps.timing(OLD, OLD), trial.laps.timing(NEW, OLD)
    return Summary(
        outcome="compared",
        baseline_ms=baseline.p50_ms,
        optimized_ms=timing.p50_ms,
        speedup=timing.speedup,
        speedup_ci=timing.speedup_ci,
        sqnr_db=trial.fidelity[B].metrics["sqnr_db"].value,
        size_ratio=pair.b.size_bytes / pair.a.size_bytes,
        verified_on=pair.job.runtime.describe(),
        candidate=B,
        baseline_p95_ms=baseline.p95_ms,
        optimized_p95_ms=timing.p95_ms,
        speedup_over_unoptimized=None,
        noisy=trial.laps.is_noisy(CONTROL, OLD),
        size_bytes=pair.b.size_bytes,
        peak_memory_mb=trial.peak_memory_mb[B],
        fidelity=trial.fidelity[B],
        timed_shapes=[shapes_of(feed) for feed in pair.job.timing_feeds],
        native=None,
    )


def _candidate(pair: Pair, trial: Trial, name: str) -> Candidate:
    model, lap = (pair.a, OLD) if name == A else (pair.b, NEW)
    forms = take_inventory(working_copy(model)).precisions.values()
    return Candidate(
        name=name,
        precision=overall_precision(forms),
        native=library_for(model) is not None,
        quantized_layers=sum(form.startswith("int") for form in forms),
        timing=trial.laps.timing(lap, OLD),
        size_bytes=model.size_bytes,
        size_ratio=model.size_bytes / pair.a.size_bytes,
        peak_memory_mb=trial.peak_memory_mb[name],
        fidelity=trial.fidelity[name],
        within_budget=not _missed(pair, trial, name),
        on_frontier=False,
        delivered_as=None,
        verdict="The reference." if name == A else "Judged against A.",
    )


def _missed(pair: Pair, trial: Trial, name: str) -> list[str]:
    checks = accuracy_checks(trial.fidelity[name], pair.job.gate_limits)
    return [check.name for check in checks if not check.passed and check.value is not None]


def _notes(pair: Pair) -> Iterator[str]:
    if pair.is_one_model:
        yield "A and B are the same file, byte for byte, so B has the times of A."
    for name, model in ((A, pair.a), (B, pair.b)):
        if library_for(model):
            yield f"{name} calls Fusewright's kernels, and ran with the installed library."
        outputs = (value.name for value in model.model.graph.outputs)
        if others := [output for output in outputs if output not in pair.a.outputs]:
            yield f"{name} also gives {listed(others)}: that was timed, but not judged."


def _warnings(pair: Pair, trial: Trial, summary: Summary) -> Iterator[str]:
    if pair.job.roles.generated:
        yield (
            "No samples were sent, so fidelity rests on generated inputs. That says little about "
            "a quantized model: send real inputs as evaluation samples."
        )
    if summary.noisy:
        yield (
            "The machine was busy: A, timed against itself, did not come out level. "
            "Compare on a quiet machine for sharper latencies."
        )
    if trial.fidelity[A].non_finite_outputs:
        yield f"A gives {NON_FINITE} with the runtime's default optimizations, but not without."
    elif missed := _missed(pair, trial, A):
        yield (
            f"Even A, with the runtime's default optimizations, misses {missed[0]} against its "
            "own plain run. Its integer ops may saturate."
        )
