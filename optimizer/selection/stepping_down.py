"""A winner that misses the budget on the evaluation samples gives way to the next safer plan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.gate.checks import accuracy_checks
from fusewright.optimizer.job import Job
from fusewright.optimizer.report import MAX_DB, Fidelity
from fusewright.optimizer.search.candidate import ORIGINAL, Candidate
from fusewright.optimizer.search.safer_plans import SaferPlans
from fusewright.optimizer.selection.benchmark import Benchmark, joined_by
from fusewright.optimizer.selection.choice import beats, lossless_choice
from fusewright.optimizer.selection.verification import Delivered


def step_down(
    job: Job,
    winner: Candidate,
    safer_plans: SaferPlans | None,
    benchmark: Benchmark,
    judge: Callable[[Candidate], Delivered],
) -> tuple[Candidate, Benchmark, dict[str, str]]:
    """The model to go on with, the contest with all that were built, and their new verdicts.

    If no safer plan both meets the budget and is worth having, the winner stays.
    """
    fidelity = judge(winner).fidelity
    # A default limit that only an interval reaches would pass the gate, but is worth a step too.
    limits = [replace(x, strict=True) for x in job.limits if x.metric in fidelity.metrics]
    fault = how_it_misses(fidelity, limits)
    if not fault:
        return winner, benchmark, {}
    job.tracker.log(f"'{winner.name}' won, but {fault}")
    is_by_chance = not how_it_misses(fidelity, [replace(x, strict=False) for x in limits])
    built: list[Candidate] = []
    faults: list[str | None] = []
    for safer in safer_plans.below(winner) if safer_plans else ():
        built.append(safer)
        faults.append(how_it_misses(judge(safer).fidelity, limits))
        if not faults[-1]:
            break
    if is_by_chance:
        job.notes.append(
            f"{fidelity.samples} evaluation samples are too few to tell whether '{winner.name}' "
            f"really is outside the budget: {fault}, but the interval reaches the limit. "
            "More evaluation samples may clear it."
        )
    if not built:
        return winner, benchmark, {}
    benchmark = joined_by(job, benchmark, built)
    *_, last = built = list(benchmark.candidates[-len(built) :])
    verdicts = {
        each.name: f"Tried as a safer plan, but {its_fault or 'it is not clearly faster'}."
        for each, its_fault in zip(built, faults, strict=True)
    }
    if faults[-1] or not _gains(job, last, benchmark):
        return winner, benchmark, verdicts
    job.notes.append(
        f"The job stepped down from '{winner.name}' to the safer plan '{last.name}', since "
        f"{fault}. Those samples thereby took part in the choice, so its figures may be a "
        "little too good."
    )
    verdicts[winner.name] = f"Gave way to a safer plan: {fault}."
    verdicts[last.name] = f"Delivered in place of '{winner.name}', as the next safer plan."
    return last, benchmark, verdicts


def how_it_misses(fidelity: Fidelity, limits: Sequence[Limit]) -> str | None:
    missed = [
        check.name if check.value in (None, -MAX_DB) else f"{check.name} with {check.value:.4g}"
        for check in accuracy_checks(fidelity, limits)
        if not check.passed
    ]
    samples = f"the {fidelity.samples} evaluation samples"
    return f"it misses {' and '.join(missed)} on {samples}" if missed else None


def _gains(job: Job, candidate: Candidate, benchmark: Benchmark) -> bool:
    """Over the float models. Delivery holds a native model against model.onnx as well."""
    rivals = {ORIGINAL, lossless_choice(job, benchmark).name}
    return benchmark.timings is None or all(
        beats(candidate.name, x, benchmark.timings) for x in rivals
    )
