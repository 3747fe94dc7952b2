"""The result of a job, or of a comparison, in one sentence."""

from optimizer.quantization.plan import Format
from optimizer.render.checks import topic
from optimizer.render.figures import leading_metric, metric_figure
from optimizer.render.text import series
from optimizer.report import MAX_DB, Fidelity, Gate, ModelSummary, Summary

# Lossless fusion stays above this, unless the original is random or saturates.
_SAME_FROM_DB = 50


def job_verdict(summary: Summary, gate: Gate, task: str, lossy_format: Format) -> str:
    pace = "untimed" if summary.speedup is None else f"{_pace(summary)} the original"
    if summary.outcome == "unchanged" and summary.speedup is None:
        sentence = "The original is delivered unchanged and untimed"
    elif summary.outcome == "unchanged":
        sentence = "Nothing beat the original within the budget, so it is delivered unchanged"
    elif summary.outcome == "fused":
        sentence = f"The fused float model is {pace}"
        if not summary.fidelity.has_float_output:
            sentence += f", with {series(_closeness(summary.fidelity, task))}"
        elif summary.sqnr_db >= _SAME_FROM_DB:
            sentence += ", with the same outputs"
    else:
        figures = [*_closeness(summary.fidelity, task), f"{summary.size_ratio:.0%} of the size"]
        sentence = f"The {lossy_format.upper()} model is {pace}, with {series(figures)}"
    if summary.speedup is None:
        sentence += "; a stand-in judged it, since its target could not be run"
    if summary.native:
        sentence += f"; with the native kernels it is {_pace(summary.native)} the original"
    return sentence + _ending(gate, is_comparison=False)


def comparison_verdict(summary: Summary, gate: Gate, task: str, is_generated: bool) -> str:
    figures = _closeness(summary.fidelity, task)
    if is_generated:
        figures = [f"{series(figures)} on {summary.fidelity.samples} generated inputs,"]
    figures.append(f"{summary.size_ratio:.0%} of the size")
    return f"B is {_pace(summary)} A, with {series(figures)}{_ending(gate, is_comparison=True)}"


def _pace(model: ModelSummary) -> str:
    speedup, interval = model.speedup, model.speedup_ci
    if speedup is None or 0.97 <= speedup <= 1.03:
        return "about as fast as"
    if interval and interval[0] <= 1 <= interval[1]:
        return "not clearly faster or slower than"
    return (
        f"{speedup:.2f}x as fast as" if speedup > 1 else f"slower, at {speedup:.2f}x the speed of"
    )


def _closeness(fidelity: Fidelity, task: str) -> list[str]:
    """How close the outputs are, the most telling figure first. Each follows "with"."""
    sqnr_db, agreement = fidelity.metrics["sqnr_db"].value, fidelity.metrics.get("agreement")
    figures = [f"{sqnr_db:.1f} dB SQNR"] if sqnr_db < MAX_DB else []
    if not figures and (agreement is None or agreement.value == 100):
        return ["the same outputs"]
    if not figures or leading_metric(task, fidelity) == "agreement":
        figures.insert(0, f"{metric_figure('agreement', agreement).value} agreement")
    return figures


def _ending(gate: Gate, *, is_comparison: bool) -> str:
    failed = [topic(each, is_comparison=is_comparison) for each in gate.checks if not each.passed]
    return f"; the gate failed on {series(failed)}." if failed else "."
