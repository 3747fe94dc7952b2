"""The parts of a verdict that a job and a comparison share."""

from collections.abc import Sequence

from optimizer.render.failures import topic
from optimizer.render.figures import leading_metric, metric_figure
from optimizer.report import MAX_DB, Fidelity, Gate


def closeness(fidelity: Fidelity, task: str) -> list[str]:
    """How close the outputs are, the most telling figure first. Each follows "with"."""
    sqnr_db, agreement = fidelity.metrics["sqnr_db"].value, fidelity.metrics.get("agreement")
    figures = [f"{sqnr_db:.1f} dB SQNR"] if sqnr_db < MAX_DB else []
    if not figures and (agreement is None or agreement.value == 100):
        return ["the same outputs"]
    if not figures or leading_metric(task, fidelity) == "agreement":
        figures.insert(0, f"{metric_figure('agreement', agreement).value} agreement")
    return figures


def ending(gate: Gate, *, is_comparison: bool = False) -> str:
    failed = [topic(each, is_comparison=is_comparison) for each in gate.checks if not each.passed]
    return f"; the gate failed on {series(failed)}." if failed else "."


def series(items: Sequence[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last
