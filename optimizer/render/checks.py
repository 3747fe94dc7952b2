"""The gate's checks in words: each as a row, and each that failed as a sentence."""

import re
from dataclasses import dataclass

from optimizer.render.figures import METRICS
from optimizer.render.options import given_options
from optimizer.render.text import MEGABYTES, MILLISECONDS, MISSING, PERCENT, TIMES, Unit, count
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
_UNITS = {
    **{name: unit for name, (_, unit) in METRICS.items()},
    "speedup": TIMES,
    "latency_ms": MILLISECONDS,
    "size_mb": MEGABYTES,
    "regression_pct": PERCENT,
    "collapsed_channels": Unit(" channels", 0),
}
_BOUNDS = {"min": "at least ", "max": "at most "}
_BARE_INTERVAL = re.compile(r"^95% interval \S+ to \S+(?= on )")


@dataclass(frozen=True)
class CheckRow:
    name: str
    limit: str
    value: str
    passed: bool
    detail: str
    is_unproven: bool = False
    """The value misses the limit, and only its interval lets it pass."""


@dataclass(frozen=True)
class Failure:
    finding: str
    detail: str


def baseline_job(report: Report) -> str | None:
    """From the options too, since a gate that lacks its model never gets to the baseline."""
    given = given_options(report).get("gate.baseline_job")
    return (report.regression and report.regression.job) or (str(given) if given else None)


def gate_rows(report: Report) -> list[CheckRow]:
    checks = report.gate.checks
    if not report.summary.fidelity.has_float_output:
        blank = {"value": None, "detail": "The model has no float output."}
        checks = [c.model_copy(update=blank) if c.name == "min_sqnr_db" else c for c in checks]
    return [_check_row(check) for check in checks]


def topic(check: GateCheck, *, is_comparison: bool) -> str:
    """What the check is about, to follow "the gate failed on"."""
    if check.name == "max_regression_pct":
        return f"slowdown against {'A' if is_comparison else 'the baseline'}"
    return _TOPICS.get(check.name, check.name)


def failures(report: Report) -> list[Failure]:
    pairs = zip(report.gate.checks, gate_rows(report), strict=True)
    return [_failure(report, check, row) for check, row in pairs if not check.passed]


def _check_row(check: GateCheck) -> CheckRow:
    if check.name == "artifact":
        found = "delivered" if check.passed else "not delivered"
        return CheckRow(check.name, "delivered", found, check.passed, check.detail)
    bound, _, metric = check.name.partition("_")
    unit = _UNITS.get(metric)
    suffix = unit.suffix if unit else ""
    limit = f"{_BOUNDS.get(bound, '')}{check.limit:.12g}{suffix}"
    if check.value is None:
        return CheckRow(check.name, limit, MISSING, check.passed, check.detail)
    value = unit.show_beside(check.limit, check.value) if unit else f"{check.value:g}"
    detail = _BARE_INTERVAL.sub(lambda found: found[0] + suffix, check.detail)
    misses = {"min": check.value < check.limit, "max": check.value > check.limit}.get(bound, False)
    return CheckRow(check.name, limit, value, check.passed, detail, check.passed and misses)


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
