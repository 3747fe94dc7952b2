"""A winner that misses the budget on the evaluation samples gives way to the next safer plan."""

from collections.abc import Callable
from dataclasses import replace

from fusewright.optimizer.findings import Finding, SaferPlanTried, SteppedDown, TooFewSamples
from fusewright.optimizer.gate.checks import failed_checks
from fusewright.optimizer.job import Job
from fusewright.optimizer.report import ORIGINAL
from fusewright.optimizer.search.candidate import Candidate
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
) -> tuple[Candidate, Benchmark, list[Finding]]:
    """The model to go on with, and the benchmark with all that were built.

    If no safer plan both meets the budget and is worth having, the winner stays.
    """
    fidelity = judge(winner).fidelity
    # A default limit that only an interval reaches would pass the gate, but is worth a step too.
    measured = fidelity.metrics.keys() - (() if fidelity.has_float_output else ["sqnr_db"])
    limits = [replace(x, strict=True) for x in job.limits if x.metric in measured]
    fault = failed_checks(fidelity, limits)
    if not fault:
        return winner, benchmark, []
    missed = " and ".join(check.name for check in fault.checks)
    job.tracker.log(f"'{winner.name}' won, but misses {missed} on the evaluation samples")
    found: list[Finding] = []
    if not failed_checks(fidelity, [replace(x, strict=False) for x in limits]):
        found.append(TooFewSamples(winner.name, fault))
    built, faults = [], []
    for safer in safer_plans.below(winner) if safer_plans else ():
        built.append(safer)
        faults.append(failed_checks(judge(safer).fidelity, limits))
        if not faults[-1]:
            break
    if not built:
        return winner, benchmark, found
    benchmark = joined_by(job, benchmark, built)
    *_, last = built = list(benchmark.candidates[-len(built) :])
    found += map(SaferPlanTried, (each.name for each in built), faults)
    if faults[-1] or not _gains(job, last, benchmark):
        return winner, benchmark, found
    return last, benchmark, [*found, SteppedDown(winner.name, fault, last.name)]


def _gains(job: Job, candidate: Candidate, benchmark: Benchmark) -> bool:
    """Over the float models. Delivery holds a native model against model.onnx as well."""
    rivals = {ORIGINAL, lossless_choice(job, benchmark).name}
    return benchmark.timings is None or all(
        beats(candidate.name, x, benchmark.timings) for x in rivals
    )
