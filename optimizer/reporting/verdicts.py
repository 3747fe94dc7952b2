"""The result of a job, or of a comparison, in one sentence."""

from collections.abc import Sequence

from fusewright.optimizer.quantization.plan import Format
from fusewright.optimizer.report import MAX_DB, Fidelity, Gate, ModelSummary, Summary
from fusewright.optimizer.reporting.render.checks import metric_topic, topic, what_would_settle
from fusewright.optimizer.reporting.render.figures import leading_metric, metric_figure, own_metric
from fusewright.optimizer.text import NON_FINITE, series

# Lossless fusion stays above this, unless the original saturates.
_SAME_FROM_DB = 50


def job_verdict(
    summary: Summary,
    gate: Gate,
    task: str,
    lossy_format: Format,
    *,
    precision: str = "auto",
    has_samples: bool = True,
    over_budget: Sequence[str] = (),
) -> str:
    """`over_budget` names the models that miss a limit which the gate does not hold them to."""
    name, is_lossy = lossy_format.upper(), summary.outcome == "quantized"
    is_asked_for = precision == lossy_format
    pace = "untimed" if summary.speedup is None else f"{_pace(summary)} the original"
    if is_lossy:
        figures = [*_closeness(summary.fidelity, task), f"{summary.size_ratio:.0%} of the size"]
        is_a_bet = summary.speedup is None and precision == "auto"
        link = ", so its gain is unknown; it has" if is_a_bet else ", with"
        sentence = f"the {name} model is {pace}{link} {series(figures)}"
    elif summary.outcome == "fused":
        fidelity = summary.fidelity
        is_same = fidelity.has_float_output and summary.sqnr_db >= _SAME_FROM_DB
        agreement = fidelity.metrics.get("agreement")
        is_same &= (agreement is None or agreement.value == 100) and not fidelity.transcripts
        figures = [_the_same(fidelity)] if is_same else _closeness(fidelity, task)
        sentence = f"the fused model is {pace}, with {series(figures)}"
    elif summary.speedup is None:
        sentence = "the original is delivered unchanged and untimed"
    elif precision == "fp32":
        sentence = "lossless fusion gained nothing, so the original is delivered unchanged"
    elif is_asked_for or not has_samples:
        sentence = "the original is delivered unchanged"
    else:
        rivals = "no portable model" if summary.native else "nothing"
        sentence = f"{rivals} beat the original within the budget, so it is delivered unchanged"
    if is_asked_for and not is_lossy:
        cause = (
            "no layer was converted to it" if has_samples else "no calibration samples were sent"
        )
        sentence = f"{name} was asked for, but {cause}: {sentence}"
    elif precision == "auto" and not has_samples:
        sentence = f"without calibration samples nothing was quantized: {sentence}"
    if summary.outcome == "unchanged" and summary.fidelity.non_finite_outputs:
        sentence += f"; under the runtime's default optimizations it gives {NON_FINITE}"
    if summary.speedup is None:
        sentence += "; a stand-in judged it, since its target could not be run"
    if summary.native:
        sentence += f"; with the native kernels it is {_pace(summary.native)} the original"
        sentence += (
            f", but gives {NON_FINITE}" if summary.native.fidelity.non_finite_outputs else ""
        )
    return sentence[0].upper() + sentence[1:] + _ending(gate, over_budget, is_comparison=False)


def comparison_verdict(
    summary: Summary, gate: Gate, task: str, is_generated: bool, over_budget: Sequence[str] = ()
) -> str:
    figures = _closeness(summary.fidelity, task)
    if is_generated:
        figures = [f"{series(figures)} on {summary.fidelity.samples} generated inputs,"]
    figures.append(f"{summary.size_ratio:.0%} of the size")
    sentence = f"B is {_pace(summary)} A, with {series(figures)}"
    if summary.fidelity.non_finite_in_reference:
        sentence += f"; A gives {NON_FINITE}"
    return sentence + _ending(gate, over_budget, is_comparison=True)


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
    if fidelity.non_finite_outputs:
        return [f"{NON_FINITE} in its outputs"]
    if own := own_metric(task, fidelity):
        return [f"a {metric_topic(own)} of {metric_figure(own, fidelity).value}"]
    sqnr_db, agreement = fidelity.metrics["sqnr_db"].value, fidelity.metrics.get("agreement")
    if sqnr_db <= -MAX_DB:
        return ["unusable outputs"]
    figures = [f"{sqnr_db:.1f} dB SQNR"] if sqnr_db < MAX_DB else []
    if not figures and (agreement is None or agreement.value == 100):
        return [_the_same(fidelity)]
    if not figures or leading_metric(task, fidelity) == "agreement":
        figures.insert(0, f"{metric_figure('agreement', fidelity).value} agreement")
    return figures


def _the_same(fidelity: Fidelity) -> str:
    return "the same outputs" + (
        " where those are finite" if fidelity.non_finite_in_reference else ""
    )


def _ending(gate: Gate, over_budget: Sequence[str], *, is_comparison: bool) -> str:
    verb = "misses" if len(over_budget) == 1 else "miss"
    ending = f"; {series(over_budget)} {verb} the accuracy budget" if over_budget else ""
    worst = (check for check in gate.checks if check.verdict == gate.verdict)
    topics = series([topic(check, is_comparison=is_comparison) for check in worst])
    if gate.verdict == "inconclusive":
        return f"{ending}; the gate is inconclusive on {topics}: {what_would_settle(gate)}."
    return f"{ending}; the gate failed on {topics}." if gate.verdict == "failed" else f"{ending}."
