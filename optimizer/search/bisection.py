"""Finds the fastest plan on a frontier that really keeps to the budget."""

import math
from collections.abc import Sequence

from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.plan import Plan
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.frontier import Costs, Point, frontier
from fusewright.optimizer.search.preference import counts_as_int8

# Bisecting on between plans this close in time would gain less than timing can show.
_CLOSE_ENOUGH = 1.015
_SPARE_DB = 1.5


def descend(plan: Plan, costs: Costs, builder: Builder, native: bool) -> list[Candidate]:
    """The INT8 plans that were tried, the fastest first."""
    # Native kernels are worth having even with every layer in float.
    admits_float = native and builder.job.options.precision == "auto"
    points = [p for p in frontier(costs) if admits_float or counts_as_int8(p, costs, builder)]
    return bisect(plan, points, builder, native)


def bisect(
    plan: Plan, points: Sequence[Point], builder: Builder, native: bool = False
) -> list[Candidate]:
    """Bisect a frontier with real models. Returns all that were tried, the cheapest first.

    The frontier only orders the plans; whether one is within budget is always measured.
    """
    phase = Phase.NATIVE_SEARCH if native else Phase.SEARCH
    tried: dict[int, Candidate] = {}
    failing, passing = -1, len(points)
    while passing - failing > 1 and not _are_close(points, failing, passing):
        # The fastest plan alone would often leave nothing within the budget.
        if len(tried) > 1 and not builder.job.clock.allows(phase):
            break
        index = (failing + passing) // 2 if tried else 0
        if len(tried) == 1:
            index = _first_likely_to_pass(points, tried[0], builder) or index
        tried[index] = builder.attempt(plan.with_layers(points[index].layers), native)
        if tried[index].shortfalls:
            failing = index
        else:
            passing = index
    return [tried[index] for index in sorted(tried)]


def finalists(tried: Sequence[Candidate]) -> list[Candidate]:
    """The fastest within budget, or else the most accurate; then the ends of the frontier."""
    if not tried:
        return []
    within = [each for each in tried if not each.shortfalls]
    most_accurate = min(tried, key=lambda each: each.noise)
    return distinct([*within[:1], most_accurate, tried[0]])


def distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    return list({each.path: each for each in candidates}.values())


def _first_likely_to_pass(points: Sequence[Point], fastest: Candidate, builder: Builder) -> int:
    """By the predicted noise, scaled to what the fastest plan measured. 0 if that cannot tell."""
    limit = next((each for each in builder.job.limits if each.metric == "sqnr_db"), None)
    lacking_db = limit.bound - fastest.assessment.steering["sqnr_db"].value if limit else 0
    if not 0 < lacking_db < math.inf:
        return 0
    allowed = points[0].noise / 10 ** ((lacking_db + _SPARE_DB) / 10)
    return next((i for i, point in enumerate(points) if point.noise <= allowed), len(points) - 1)


def _are_close(points: Sequence[Point], failing: int, passing: int) -> bool:
    inside = failing >= 0 and passing < len(points)
    return inside and points[passing].cost <= points[failing + 1].cost * _CLOSE_ENOUGH
