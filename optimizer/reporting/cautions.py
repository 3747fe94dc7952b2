"""What a reader must know before trusting the headline, beyond what the stages have said."""

from collections.abc import Iterator, Mapping

from fusewright.optimizer.gate.budget import given_limits
from fusewright.optimizer.gate.checks import accuracy_checks
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import WIN
from fusewright.optimizer.report import Fidelity, GateCheck, ModelSummary
from fusewright.optimizer.reporting.render.checks import check_row, topic
from fusewright.optimizer.text import NON_FINITE, some_of


def misses_beside_the_gate(job: Job, fidelity: Fidelity, is_gated: bool) -> list[GateCheck]:
    """The limits of the accuracy budget that a model misses, and that the gate does not check."""
    budget = job.limits
    for limit in given_limits(job.options.gate).values():
        if limit in budget:
            budget.remove(limit)
    unchecked = [limit for limit in budget if not (is_gated and limit in job.gate_limits)]
    names = {limit.name for limit in unchecked}
    return [
        check
        for check in accuracy_checks(fidelity, unchecked)
        if check.name in names and check.value is not None and check.verdict != "passed"
    ]


def on_the_budget(name: str, misses: list[GateCheck], fidelity: Fidelity) -> Iterator[str]:
    for check in misses:
        if not (check.name == "min_sqnr_db" and fidelity.non_finite_outputs):
            row = check_row(check)
            yield (
                f"{name} misses the accuracy budget, which the gate does not hold it to: its "
                f"{topic(check, is_comparison=False)} is {row.value}, and the budget asks for "
                f"{row.limit}."
            )


def on_slower_phases(name: str, model: ModelSummary) -> Iterator[str]:
    """Where a request is faster as a whole, but need not be in other proportions."""
    saved = [each.weight * (each.baseline_ms - each.optimized_ms) for each in model.phases]
    for phase, its in zip(model.phases, saved, strict=True):
        if phase.speedup_ci[1] < 1 / WIN and its < 0 < sum(saved):
            yield (
                f"{name} is slower than the original in {phase.name}, at {phase.speedup:.2f}x. The "
                f"rest outweighs that unless a request has {1 - sum(saved) / its:.0f} times as "
                f"much {phase.name} as was timed. If yours do, give their `shapes`."
            )


def on_non_finite(models: Mapping[str, ModelSummary], reference: str) -> Iterator[str]:
    """`reference` is what the report calls the model that the others are held against."""
    for name, model in models.items():
        if outputs := model.fidelity.non_finite_outputs:
            yield f"{name} gives {NON_FINITE} in {some_of(outputs)}, where {reference} does not."
    if outputs := next(iter(models.values())).fidelity.non_finite_in_reference:
        yield (
            f"{reference[0].upper()}{reference[1:]} itself gives {NON_FINITE} in "
            f"{some_of(outputs)}. The SQNR leaves those values out. Unless they are meant, as in a "
            "mask, check that model and the samples."
        )
