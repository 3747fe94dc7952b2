"""A winner that misses the budget on the evaluation samples gives way to the next safer plan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from optimizer.job import Job
from optimizer.report import MAX_DB, Fidelity
from optimizer.search.budget import Limit
from optimizer.search.choice import beats, lossless_choice
from optimizer.search.contender import ORIGINAL, Contender
from optimizer.search.contest import Contest, joined_by
from optimizer.search.gate import accuracy_checks
from optimizer.search.ladder import Ladder
from optimizer.verification import Delivered


def step_down(
    job: Job,
    winner: Contender,
    ladder: Ladder | None,
    contest: Contest,
    judge: Callable[[Contender], Delivered],
) -> tuple[Contender, Contest, dict[str, str]]:
    """The model to go on with, the contest with all that were built, and their new verdicts.

    If no safer plan both meets the budget and is worth having, the winner stays.
    """
    fidelity = judge(winner).fidelity
    # A default limit that only an interval reaches would pass the gate, but is worth a step too.
    limits = [replace(x, strict=True) for x in job.limits if x.metric in fidelity.metrics]
    fault = how_it_misses(fidelity, limits)
    if not fault:
        return winner, contest, {}
    job.tracker.log(f"'{winner.name}' won, but {fault}")
    is_by_chance = not how_it_misses(fidelity, [replace(x, strict=False) for x in limits])
    built: list[Contender] = []
    faults: list[str | None] = []
    for safer in ladder.below(winner) if ladder else ():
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
        return winner, contest, {}
    contest = joined_by(job, contest, built)
    *_, last = built = list(contest.contenders[-len(built) :])
    verdicts = {
        each.name: f"Tried as a safer plan, but {its_fault or 'it is not clearly faster'}."
        for each, its_fault in zip(built, faults, strict=True)
    }
    if faults[-1] or not _gains(job, last, contest):
        return winner, contest, verdicts
    job.notes.append(
        f"The job stepped down from '{winner.name}' to the safer plan '{last.name}', since "
        f"{fault}. Those samples thereby took part in the choice, so its figures may be a "
        "little too good."
    )
    verdicts[winner.name] = f"Gave way to a safer plan: {fault}."
    verdicts[last.name] = f"Delivered in place of '{winner.name}', as the next safer plan."
    return last, contest, verdicts


def how_it_misses(fidelity: Fidelity, limits: Sequence[Limit]) -> str | None:
    missed = [
        check.name if check.value in (None, -MAX_DB) else f"{check.name} with {check.value:.4g}"
        for check in accuracy_checks(fidelity, limits)
        if not check.passed
    ]
    samples = f"the {fidelity.samples} evaluation samples"
    return f"it misses {' and '.join(missed)} on {samples}" if missed else None


def _gains(job: Job, contender: Contender, contest: Contest) -> bool:
    """Over the float models. Delivery holds a native model against model.onnx as well."""
    rivals = {ORIGINAL, lossless_choice(job, contest).name}
    return contest.laps is None or all(beats(contender.name, x, contest.laps) for x in rivals)
