"""The gate's check against a baseline, and what noise may do to it.

As with accuracy, the default limit fails only where the whole interval misses it, and a limit that
the user gives is strict. A baseline that could not be timed fails: nothing was shown.
"""

from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.report import GateCheck, Regression

NAME = "max_regression_pct"
DEFAULT_PERCENT = 5.0


def regression_limit(given: float | None) -> Limit:
    return Limit(NAME, DEFAULT_PERCENT if given is None else given, strict=given is not None)


def regression_check(regression: Regression, given: float | None) -> GateCheck:
    limit, percent = regression_limit(given), regression.percent
    if percent is None:
        detail = regression.problem or ""
        return GateCheck(name=NAME, limit=limit.bound, value=None, passed=False, detail=detail)
    return GateCheck(
        name=NAME,
        limit=limit.bound,
        value=percent.value,
        passed=limit.is_met(percent),
        detail=_explain(regression, limit),
        interval=percent.interval,
    )


def _explain(regression: Regression, limit: Limit) -> str:
    before, after, percent = regression.before, regression.after, regression.percent
    if not (before and after and percent):
        return "The baseline's model is the same file, byte for byte."
    low, high = percent.interval
    sentences = [
        f"{after.p50_ms:,.4g} ms against the baseline's {before.p50_ms:,.4g} ms, timed together.",
        f"95% interval {low:+z.1f}% to {high:+z.1f}% on {percent.samples} rounds.",
    ]
    if limit.admits(low) != limit.admits(high):
        sentences.append("The limit lies within the interval, so another run may differ.")
    if not limit.strict:
        sentences.append("A default limit fails only if the whole interval misses it.")
    if regression.noisy:
        sentences.append("The machine was busy.")
    return " ".join(sentences)
