"""The gate's checks in words: each as a row, and each that did not pass as a sentence."""

import re
from dataclasses import dataclass, replace

from fusewright.optimizer.artifacts import NATIVE_MODEL
from fusewright.optimizer.report import MAX_DB, Gate, GateCheck, Report, Verdict
from fusewright.optimizer.reporting.render.figures import (
    METRICS,
    format_missed,
    model_phrase,
    sqnr_text,
)
from fusewright.optimizer.reporting.render.options import given_options
from fusewright.optimizer.text import (
    MEGABYTES,
    MILLISECONDS,
    MISSING,
    NON_FINITE,
    PERCENT,
    TIMES,
    Unit,
    count,
)

_TOPICS = {
    "min_sqnr_db": "SQNR",
    "min_agreement": "agreement",
    "max_top1_drop": "top-1 drop",
    "min_cosine": "cosine similarity",
    "min_mask_iou": "mask IoU",
    "min_box_f1": "box F1",
    "min_rank_correlation": "rank correlation",
    "max_kl": "KL divergence",
    "max_wer": "word error rate",
    "max_spectral_db": "spectral distance",
    "max_collapsed_channels": "constant output channels",
    "max_non_finite_outputs": NON_FINITE,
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
    "non_finite_outputs": Unit(" outputs", 0),
}
_BOUNDS = {"min": "at least ", "max": "at most "}
_BARE_INTERVAL = re.compile(r"95% interval (\S+) to (\S+) on (\S+ samples?\.)(.*)")
# How a gate's result is written where there is no colour.
LOUD: dict[Verdict, str] = {"passed": "passed", "inconclusive": "inconclusive", "failed": "FAILED"}


@dataclass(frozen=True)
class CheckRow:
    name: str
    limit: str
    value: str
    verdict: Verdict
    detail: str


@dataclass(frozen=True)
class UnmetCheck:
    sentence: str
    detail: str


def baseline_job(report: Report) -> str | None:
    """From the options too, since a gate that lacks its model never gets to the baseline."""
    given = given_options(report).get("gate.baseline_job")
    return (report.regression and report.regression.job) or (str(given) if given else None)


def gate_heading(report: Report) -> str:
    """What follows "Gate passed" or its like."""
    heading = f"for {model_phrase(report, report.gate.artifact)}"
    if baseline := baseline_job(report):
        heading += f", against the baseline job {baseline}"
    if missed := format_missed(report.options, report.summary.outcome):
        heading += f", but nothing was converted to {missed}" if report.gate.passed else ""
    return heading


def gate_rows(report: Report) -> list[CheckRow]:
    summary = report.summary
    judged = summary.native if report.gate.artifact == NATIVE_MODEL else None
    fidelity = (judged or summary).fidelity
    rows = []
    for check in report.gate.checks:
        row = check_row(check)
        if check.name == "min_sqnr_db" and not fidelity.has_float_output:
            row = replace(row, value=MISSING, detail="The model has no float output.")
        elif check.name == "min_sqnr_db" and check.value is not None and check.value <= -MAX_DB:
            # A stored report may give the cap as an interval.
            detail = row.detail if fidelity.non_finite_outputs else ""
            row = replace(row, value=sqnr_text(fidelity, check.value), detail=detail)
        rows.append(row)
    return rows


def what_would_settle(gate: Gate | GateCheck) -> str:
    """For one that is inconclusive. Only a check of timing has no count of samples."""
    if gate.samples_needed:
        return f"about {gate.samples_needed:,} evaluation samples would settle it"
    return "a quieter machine or a larger time_budget_s may settle it"


def topic(check: GateCheck, *, is_comparison: bool) -> str:
    """What the check is about, to follow "the gate failed on"."""
    if check.name == "max_regression_pct":
        return f"slowdown against {'A' if is_comparison else 'the baseline'}"
    return _TOPICS.get(check.name, check.name)


def metric_topic(name: str) -> str:
    """A metric that has a limit, within a sentence."""
    return _TOPICS.get(f"min_{name}") or _TOPICS[f"max_{name}"]


def unmet_checks(report: Report) -> list[UnmetCheck]:
    """The checks that failed, then those that are inconclusive."""
    pairs = list(zip(report.gate.checks, gate_rows(report), strict=True))
    is_comparison = report.kind == "comparison"
    return [
        _unmet(check, row, is_comparison)
        for verdict in ("failed", "inconclusive")
        for check, row in pairs
        if check.verdict == verdict
    ]


def check_row(check: GateCheck) -> CheckRow:
    if check.name == "artifact":
        found = "delivered" if check.passed else "not delivered"
        return CheckRow(check.name, "delivered", found, check.verdict, check.detail)
    bound, _, metric = check.name.partition("_")
    unit = _UNITS.get(metric)
    suffix = unit.suffix if unit else ""
    limit = f"{_BOUNDS.get(bound, '')}{check.limit:.12g}{suffix}"
    if check.value is None:
        return CheckRow(check.name, limit, MISSING, check.verdict, check.detail)
    value = unit.show_beside(check.limit, check.value) if unit else f"{check.value:g}"
    detail = _with_its_unit(check, suffix)
    if check.verdict == "inconclusive":
        detail = f"{detail} {_capitalized(what_would_settle(check))}.".lstrip()
    return CheckRow(check.name, limit, value, check.verdict, detail)


def _with_its_unit(check: GateCheck, suffix: str) -> str:
    """The detail. Its interval goes where both ends read alike, and a cap is no end."""
    if not (found := _BARE_INTERVAL.fullmatch(check.detail)):
        return check.detail
    low, high, samples, rule = found.groups()
    if low == high:
        return f"On {samples}"
    is_open = check.name == "min_sqnr_db" and high == f"{MAX_DB:g}" and low != "up"
    span = f"at least {low}" if is_open else f"{low} to {high}"
    return f"95% interval {span}{suffix} on {samples}{rule}"


def _unmet(check: GateCheck, row: CheckRow, is_comparison: bool) -> UnmetCheck:
    if check.name == "artifact":
        return UnmetCheck(row.detail, "")
    if row.value == NON_FINITE or check.name == "max_non_finite_outputs":
        return UnmetCheck(
            f"{'B' if is_comparison else 'The model'} gives {NON_FINITE}.", row.detail
        )
    if check.name == "max_collapsed_channels" and check.value:
        channels = count(round(check.value), "output channel")
        return UnmetCheck(f"{channels} became constant, and none may.", row.detail)
    if check.name == "min_speedup" and check.value is not None:
        # Or it would seem to contradict the verdict, which has the median.
        found = f"{row.value} at the lower end of its 95% interval"
        return UnmetCheck(f"Speed-up is {found}, but must be {row.limit}.", "")
    about = _capitalized(topic(check, is_comparison=is_comparison))
    found = "could not be measured" if row.value == MISSING else f"is {row.value}"
    if check.verdict == "inconclusive":
        doubt = f"Its 95% interval still reaches that; {what_would_settle(check)}."
        return UnmetCheck(f"{about} {found}, but should be {row.limit}. {doubt}", "")
    return UnmetCheck(f"{about} {found}, but must be {row.limit}.", row.detail)


def _capitalized(words: str) -> str:
    return words[:1].upper() + words[1:]
