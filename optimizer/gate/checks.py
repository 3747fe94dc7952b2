"""The gate: whether a delivered model does what the user's pipeline demands."""

from collections.abc import Iterator, Sequence

from fusewright.optimizer.artifacts import MODEL
from fusewright.optimizer.findings import FailedChecks
from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.gate.regression import regression_check
from fusewright.optimizer.options import GateOptions
from fusewright.optimizer.report import (
    MAX_DB,
    Estimate,
    Fidelity,
    Gate,
    GateCheck,
    ModelSummary,
    Regression,
    Summary,
)
from fusewright.optimizer.text import NON_FINITE, count, some_of


def judge_gate(
    summary: Summary,
    limits: Sequence[Limit],
    options: GateOptions,
    regression: Regression | None = None,
) -> Gate:
    judged = summary if options.artifact == MODEL else summary.native
    if judged is None:
        detail = f"{options.artifact} was not delivered. The notes say why."
        checks = [GateCheck(name="artifact", limit=1, value=0, passed=False, detail=detail)]
    else:
        checks = [*accuracy_checks(judged.fidelity, limits), *_cost_checks(judged, options)]
        if regression:
            checks.append(regression_check(regression, options.max_regression_pct))
    passed = all(check.passed for check in checks)
    return Gate(passed=passed, checks=checks, artifact=options.artifact)


def accuracy_checks(fidelity: Fidelity, limits: Sequence[Limit]) -> Iterator[GateCheck]:
    for limit in limits:
        estimate = fidelity.metrics.get(limit.metric)
        if limit.metric == "sqnr_db" and limit.strict and not fidelity.has_float_output:
            estimate = None
        if estimate is not None:
            yield GateCheck(
                name=limit.name,
                limit=limit.bound,
                value=estimate.value,
                passed=limit.is_met(estimate),
                detail=_explain(fidelity, limit, estimate),
                interval=estimate.interval,
                samples=estimate.samples,
            )
        elif limit.strict:
            detail = "It could not be measured: " + (
                "the outputs and the labels do not match."
                if limit.metric == "top1_drop"
                else "the model has no output that this metric applies to."
            )
            yield GateCheck(
                name=limit.name, limit=limit.bound, value=None, passed=False, detail=detail
            )
    if fidelity.collapsed_channels:
        yield GateCheck(
            name="max_collapsed_channels",
            limit=0,
            value=fidelity.collapsed_channels,
            passed=False,
            detail="Output channels that vary in the original are constant in this model.",
        )
    if fidelity.non_finite_outputs and not any(each.metric == "sqnr_db" for each in limits):
        yield GateCheck(
            name="max_non_finite_outputs",
            limit=0,
            value=len(fidelity.non_finite_outputs),
            passed=False,
            detail=_non_finite(fidelity),
        )


def failed_checks(fidelity: Fidelity, limits: Sequence[Limit]) -> FailedChecks | None:
    failed = [check for check in accuracy_checks(fidelity, limits) if not check.passed]
    return FailedChecks(failed, fidelity.samples) if failed else None


def _explain(fidelity: Fidelity, limit: Limit, estimate: Estimate) -> str:
    low, high = estimate.interval
    samples = count(estimate.samples, "sample")
    if limit.metric == "sqnr_db" and fidelity.non_finite_outputs:
        return _non_finite(fidelity)
    if f"{low:.4g}" == f"{high:.4g}":
        return f"On {samples}."
    is_open = limit.metric == "sqnr_db" and low <= -MAX_DB
    span = f"up to {high:.4g}" if is_open else f"{low:.4g} to {high:.4g}"
    rule = "" if limit.strict else " A default limit fails only if the whole interval misses it."
    return f"95% interval {span} on {samples}.{rule}"


def _non_finite(fidelity: Fidelity) -> str:
    return f"It gives {NON_FINITE} in {some_of(fidelity.non_finite_outputs)}."


def _cost_checks(summary: ModelSummary, options: GateOptions) -> Iterator[GateCheck]:
    lower_bound = summary.speedup_ci[0] if summary.speedup_ci else None
    for name, bound, value, detail in (
        ("min_speedup", options.min_speedup, lower_bound, "The lower end of the 95% interval."),
        ("max_latency_ms", options.max_latency_ms, summary.optimized_ms, "The median."),
        ("max_size_mb", options.max_size_mb, summary.size_bytes / 1e6, "In millions of bytes."),
    ):
        if bound is not None:
            passed = value is not None and Limit(name, bound, strict=True).admits(value)
            yield GateCheck(
                name=name,
                limit=bound,
                value=value,
                passed=passed,
                detail=not_timed(summary) if value is None else detail,
                interval=summary.speedup_ci if name == "min_speedup" else None,
            )


def not_timed(summary: ModelSummary) -> str:
    return (
        "It could not be timed, since its target could not be run here. "
        f"It was verified on {summary.verified_on.rstrip('.')}. "
        "Run the job on the target's hardware; with real_hardware set, the service waits for it."
    )
