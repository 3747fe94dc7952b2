"""Where a job gained little: what held it back, and the one change that would help most.

The causes are tried in order, from those that the user can lift to those in the model itself.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from fusewright.optimizer.findings import FailedChecks, OutsideLimit, Withdrawn
from fusewright.optimizer.gate.budget import Limit, given_limits
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import WIN
from fusewright.optimizer.options import Accuracy
from fusewright.optimizer.quantization.eligibility import EXCLUDED
from fusewright.optimizer.report import ORIGINAL, HeldBack, Layer, Report
from fusewright.optimizer.reporting.notes import USELESS_BELOW_DB
from fusewright.optimizer.reporting.reasons import ALREADY, NO_ROOM, TOO_SENSITIVE
from fusewright.optimizer.reporting.wording import clause
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.text import MILLISECONDS, TIMES, series

# A speed-up below this is little, and a change must promise at least as much.
_LITTLE = 1.15
# FP16 and INT4 are asked for to get a file that is this much smaller.
_MUCH_SMALLER = 0.7
# Below this, the runtime's own work for each call and node takes most of the time.
_SHORT_CALL_MS = 0.2
_WORTH_NAMING = 0.25
_BATCH = 16
_NO_OPTION = "No option is likely to help."

Parts = Sequence[tuple[Job, Delivery]]
Cause = Callable[[Job, Report, Parts], HeldBack | None]


def held_back(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    summary = report.summary
    if summary.speedup is None or summary.speedup >= _LITTLE or job.replay:
        return None
    if job.format != "int8" and summary.size_ratio <= _MUCH_SMALLER and summary.speedup >= 1 / WIN:
        return None
    found = next(filter(None, (cause(job, report, parts) for cause in _CAUSES)))
    native = summary.native and summary.native.speedup
    if native and native >= _LITTLE * summary.speedup and found.remedy == _NO_OPTION:
        remedy = f"Deploy the native model, which is {TIMES.show(native)} as fast as the original."
        return found.model_copy(update={"remedy": remedy})
    return found


def _no_samples(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    if job.workload.roles.calibration or not _convertible(report):
        return None
    also = ", with the precision auto" if job.options.precision == "fp32" else ""
    return HeldBack(
        cause="Without calibration samples, a job can only fuse, and the runtime does most of that "
        "by itself.",
        remedy=f"Send 100 or more real inputs as calibration samples{also}.",
        options={"precision": "auto"} if also else {},
        needs_samples=True,
    )


def _precision(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    precision = job.options.precision
    if precision in ("auto", "int8") or not _convertible(report):
        return None
    effect = "allows only lossless fusion" if precision == "fp32" else "aims at size, not speed"
    return HeldBack(
        cause=f"The precision {precision} {effect}.",
        remedy="Set precision to auto, which also tries INT8.",
        options={"precision": "auto"},
    )


def _exclusions(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    share = _share_of_time(report, [each for each in report.layers if each.reason == EXCLUDED])
    if share < _WORTH_NAMING:
        return None
    return HeldBack(
        cause=f"The option exclude keeps layers in float that take {share:.0%} of the time.",
        remedy="Leave exclude out. The search keeps sensitive layers in float by itself.",
        options={"exclude": []},
    )


def _withdrawn(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    """A winner that failed on the evaluation samples, if it would have gained more than little."""
    for _, delivery in parts:
        timings = delivery.benchmark.timings
        for found in delivery.findings:
            match found:
                case Withdrawn(name, FailedChecks() as fault, str()) if (
                    timings and timings.of(name, ORIGINAL).speedup >= _LITTLE
                ):
                    return HeldBack(
                        cause=f"'{name}' kept to the budget on the held-out samples, "
                        f"but {clause(fault)}.",
                        remedy="Calibrate on more samples, like those that you evaluate on.",
                        needs_samples=True,
                    )
    return None


def _budget(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    """The most accurate of the clearly faster candidates, so that the budget gives least."""
    tempting = [each for _, delivery in parts for each in _faster_but_outside(delivery)]
    if not tempting:
        return None
    best, speedup = min(tempting, key=lambda each: each[0].noise)
    missed = [each for each in best.shortfalls if isinstance(each, OutsideLimit)]
    original = "its part of the original" if report.parts else "the original"
    cause = (
        f"The accuracy budget: '{best.name}' is {TIMES.show(speedup)} as fast as {original}, "
        f"but {' and '.join(map(clause, missed))}."
    )
    if report.parts:  # Each has its share of the budget, in a metric of its own.
        return HeldBack(cause=cause, remedy="Choose that point among the part's candidates.")
    if own := [each.name for each in missed if each.name not in Accuracy.model_fields]:
        return HeldBack(
            cause=cause, remedy=f"If you can accept that, lower your metric's {own[0]}."
        )
    looser = {each.name: _bound_that_admits(each) for each in missed}
    gated = {name: x for name, x in looser.items() if getattr(job.options.gate, name) is not None}
    options: dict[str, Any] = {"accuracy": looser} | ({"gate": gated} if gated else {})
    limits = " and ".join(f"accuracy.{name} to {bound:g}" for name, bound in looser.items())
    return HeldBack(cause=cause, remedy=f"If you can accept that, set {limits}.", options=options)


def _faster_but_outside(delivery: Delivery) -> list[tuple[Candidate, float]]:
    timings = delivery.benchmark.timings
    if timings is None:
        return []
    speedups = [(x, timings.of(x.name, ORIGINAL)) for x in delivery.benchmark.candidates]
    kept = (timing.speedup for x, timing in speedups if not (x.shortfalls or x.is_native))
    best = max(kept)
    return [
        (each, timing.speedup)
        for each, timing in speedups
        if each.shortfalls
        and all(isinstance(shortfall, OutsideLimit) for shortfall in each.shortfalls)
        and each.assessment.fidelity.metrics["sqnr_db"].value >= USELESS_BELOW_DB
        and not each.is_native
        and timing.speedup >= _LITTLE * best
        and timing.speedup_ci[0] > best
    ]


def _bound_that_admits(missed: OutsideLimit) -> float:
    """With the search's own margin, rounded outwards at the second digit of the error."""
    value = Limit(missed.name, missed.bound, True).safe_value(missed.estimate)
    if missed.name == "min_sqnr_db":
        return math.floor(value)
    best = 0 if missed.name.startswith("max_") else 100 if missed.name == "min_agreement" else 1
    step = 10 ** (math.floor(math.log10(abs(value - best) or 1)) - 1)
    return float(round((math.floor if best else math.ceil)(value / step) * step, 12))


def _time(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    clocks = [job.clock, *(each.clock for each, _ in parts)]
    if not any(each.cut_short for each in clocks):
        return None
    if any(each.cut_short and each.is_bound_by_deadline for each in clocks):
        return HeldBack(
            cause="The server's deadline for a job ended the search early.",
            remedy="Ask its operator to raise FUSEWRIGHT_JOB_TIMEOUT_S.",
        )
    longer = max(3 * math.ceil(job.options.time_budget_s), 60)
    return HeldBack(
        cause=f"The time budget of {job.options.time_budget_s:g} s ended the search early.",
        remedy=f"Set time_budget_s to {longer}.",
        options={"time_budget_s": longer},
    )


def _own_limits(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    """Where no candidate that was built shows what a looser budget would buy."""
    sections = {"accuracy": job.options.accuracy, "gate": job.options.gate}
    given = {name: dict.fromkeys(given_limits(each)) for name, each in sections.items()}
    paths = [f"{name}.{limit}" for name, limits in given.items() for limit in limits]
    reasons = (NO_ROOM, TOO_SENSITIVE)
    share = _share_of_time(report, [each for each in report.layers if each.reason in reasons])
    if not paths or share < _WORTH_NAMING:
        return None
    return HeldBack(
        cause=f"The accuracy budget keeps layers in float that take {share:.0%} of the time.",
        remedy=f"Loosen {series(paths)}, or go back to the default budget.",
        options={name: limits for name, limits in given.items() if limits},
    )


def _short_call(job: Job, report: Report, parts: Parts) -> HeldBack | None:
    before_ms = report.summary.baseline_ms
    if before_ms is None or before_ms >= _SHORT_CALL_MS:
        return None
    cause = (
        f"A call takes only {MILLISECONDS.show(before_ms)}, and much of so short a time is the "
        "runtime's own work for each call and node."
    )
    options, inputs = job.options, report.model.inputs
    takes_batches = all(x.shape and not isinstance(x.shape[0], int) for x in inputs)
    if not takes_batches or options.batch_size or options.shapes or job.workload.driver:
        return HeldBack(cause=cause, remedy=_NO_OPTION)
    remedy = f"If you run it in batches, set batch_size to yours, such as {_BATCH}."
    return HeldBack(cause=cause, remedy=remedy, options={"batch_size": _BATCH})


def _model(job: Job, report: Report, parts: Parts) -> HeldBack:
    cause = _cause_in_the_layers(report)
    asked = job.options
    if (
        not asked.native
        and asked.model_copy(update={"native": True}).builds_native
        and report.layers
    ):
        remedy = "Set native to true, so that our own kernels are tried."
        return HeldBack(cause=cause, remedy=remedy, options={"native": True})
    if asked.precision == "int8" and (report.summary.speedup or 1) < 1:
        remedy = "Set precision to auto, which leaves in float what INT8 makes slower."
        return HeldBack(cause=cause, remedy=remedy, options={"precision": "auto"})
    return HeldBack(cause=cause, remedy=_NO_OPTION)


def _cause_in_the_layers(report: Report) -> str:
    if not report.layers:
        return "The model has no layer with weights, so there is nothing to quantize."
    if not _convertible(report):
        return "The model was already quantized when it was uploaded."
    if 0 < (share := _share_of_time(report, report.layers)) < 0.5:
        return (
            f"Only {share:.0%} of the time is spent in layers with weights, which INT8 speeds up."
        )
    shares: Counter[str] = Counter()
    for reason in {each.reason for each in report.layers if each.reason}:
        shares[reason] = round(
            100 * _share_of_time(report, [x for x in report.layers if x.reason == reason])
        )
    for reason, percent in shares.most_common(1):
        if percent >= 100 * _WORTH_NAMING:
            return f"Layers that take {percent}% of the time stay in float ({reason})."
    return "On this machine, its layers are hardly faster in INT8 than in float."


def _convertible(report: Report) -> bool:
    return any(each.reason != ALREADY and not _came_quantized(each) for each in report.layers)


def _came_quantized(layer: Layer) -> bool:
    return layer.precision.startswith("int") and layer.before_bytes == layer.after_bytes


def _share_of_time(report: Report, layers: Sequence[Layer]) -> float:
    """In the original. It is 0 where the layers were not timed."""
    whole = report.totals and report.totals.before_ms
    return sum(each.before_ms or 0 for each in layers) / whole if whole else 0


_CAUSES: Sequence[Cause] = (
    _no_samples,
    _precision,
    _exclusions,
    _withdrawn,
    _budget,
    _time,
    _own_limits,
    _short_call,
    _model,
)
