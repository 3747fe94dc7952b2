"""The failed checks of a gate in words, for those who do not know the options' keys."""

from dataclasses import dataclass

from optimizer.render.figures import CheckRow, gate_rows
from optimizer.render.text import MISSING, count
from optimizer.report import GateCheck, Report

_TOPICS = {
    "min_sqnr_db": "SQNR",
    "min_agreement": "agreement",
    "max_top1_drop": "top-1 drop",
    "min_cosine": "cosine similarity",
    "min_mask_iou": "mask IoU",
    "min_box_f1": "box F1",
    "max_collapsed_channels": "constant output channels",
    "min_speedup": "speed-up",
    "max_latency_ms": "latency",
    "max_size_mb": "file size",
    "artifact": "a model that was not delivered",
}


@dataclass(frozen=True)
class Failure:
    finding: str
    detail: str


def topic(check: GateCheck, *, is_comparison: bool) -> str:
    """What the check is about, to follow "the gate failed on"."""
    if check.name == "max_regression_pct":
        return f"slowdown against {'A' if is_comparison else 'the baseline'}"
    return _TOPICS.get(check.name, check.name)


def failures(report: Report) -> list[Failure]:
    pairs = zip(report.gate.checks, gate_rows(report), strict=True)
    return [_failure(report, check, row) for check, row in pairs if not check.passed]


def _failure(report: Report, check: GateCheck, row: CheckRow) -> Failure:
    if check.name == "artifact":
        return Failure(row.detail, "")
    if check.name == "max_collapsed_channels" and check.value:
        channels = count(round(check.value), "output channel")
        return Failure(f"{channels} became constant, and none may.", row.detail)
    if check.name == "min_speedup" and check.value is not None:
        # Or it would seem to contradict the verdict, which has the median.
        found = f"{row.value} at the lower end of its 95% interval"
        return Failure(f"Speed-up is {found}, but must be {row.limit}.", "")
    about = topic(check, is_comparison=report.kind == "comparison")
    found = "could not be measured" if row.value == MISSING else f"is {row.value}"
    return Failure(f"{about[:1].upper()}{about[1:]} {found}, but must be {row.limit}.", row.detail)
