"""The frontier's points, numbered for the report, and the plans that deliver each of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from fusewright.optimizer.quantization.plan import PlanFile, PointPlan
from fusewright.optimizer.report import ORIGINAL, Candidate, EstimatedPoint, Report
from fusewright.optimizer.search.candidate import FUSED
from fusewright.optimizer.search.estimates import Estimated, estimate_points
from fusewright.optimizer.search.naming import candidate_name
from fusewright.optimizer.selection.benchmark import Benchmark
from fusewright.optimizer.selection.searched import Searched

# The points of the first part are numbered from 101, those of the second from 201, and so on.
_PER_PART = 100


@dataclass(frozen=True)
class Frontier:
    """Of one model, or one part."""

    first: int
    plans: dict[int, PointPlan]
    estimates: list[EstimatedPoint]

    def numbered(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return [
            each.model_copy(update={"point": number, "has_plan": number in self.plans})
            for number, each in enumerate(candidates, self.first)
        ]


def frontier_of(found: Searched, benchmark: Benchmark, part: int = 0) -> Frontier:
    """`part` counts from 1."""
    first = part * _PER_PART + 1
    if found.job.replay:
        return Frontier(first, {}, [])
    numbers = count(first)
    plans = {
        number: PointPlan(plan=x.plan, native=x.is_native, tuning=[r.rule for r in x.tuning])
        for x, number in zip(benchmark.candidates, numbers, strict=False)
        if x.plan
    }
    tuning = max((each.tuning for each in plans.values()), key=len, default=[])
    estimates = []
    for (native, each), number in zip(_estimates(found, benchmark), numbers, strict=False):
        plans[number] = PointPlan(plan=each.plan, native=native, tuning=tuning)
        name = "native " * native + candidate_name(each.plan)
        estimates.append(
            EstimatedPoint(
                point=number, name=name, native=native, speedup=each.speedup, metrics=each.metrics
            )
        )
    return Frontier(first, plans, estimates)


def _estimates(found: Searched, benchmark: Benchmark) -> Iterator[tuple[bool, Estimated]]:
    timings, model, safer = (
        benchmark.timings,
        found.result.cost_model,
        found.result.safer_native_plans,
    )
    if timings is None or model is None or not model.is_timed:
        return
    speedups = {x.name: timings.of(x.name, ORIGINAL).speedup for x in benchmark.candidates}
    for native, costs in ((False, model.costs()), (True, safer and safer.costs)):
        measured = [(x, speedups[x.name]) for x in benchmark.candidates if x.is_native == native]
        for each in estimate_points(costs, measured, speedups.get(FUSED, 1)) if costs else ():
            yield native, each


def with_frontiers(
    report: Report, plan: PlanFile, frontiers: Sequence[Frontier]
) -> tuple[Report, PlanFile | None]:
    """The report, and `frontier.json` if that offers anything but what was delivered."""
    if report.parts:
        pairs = [*zip(report.parts, frontiers, strict=True)]
        parts = [
            x.model_copy(
                update={"candidates": its.numbered(x.candidates), "frontier": its.estimates}
            )
            for x, its in pairs
        ]
        plans = {
            x.model.file_name: plan.parts[x.model.file_name].model_copy(
                update={"points": its.plans}
            )
            for x, its in pairs
        }
        report, plan = (
            report.model_copy(update={"parts": parts}),
            plan.model_copy(update={"parts": plans}),
        )
    else:
        [its] = frontiers
        changes = {"candidates": its.numbered(report.candidates), "frontier": its.estimates}
        report, plan = (
            report.model_copy(update=changes),
            plan.model_copy(update={"points": its.plans}),
        )
    return report, plan if report.other_points else None
