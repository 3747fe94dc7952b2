"""Finds the fastest plan on a frontier that really keeps to the budget."""

import math
from collections.abc import Callable, Sequence

from fusewright.optimizer.measure.metrics.metric import NOISE_OF
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.plan import Plan
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.frontier import Costs, Point, frontier
from fusewright.optimizer.search.preference import counts_as_int8

# Bisecting on between plans this close in time would gain less than timing can show.
_CLOSE_ENOUGH = 1.015
_MOST_TRIES = 6
# Each plan that misses makes the next aim this much further inside the budget.
_SPARE_DB = 1.0
# Up to a factor: flips grow with the error's size, and noise with its square.
_OF_FLIPS: dict[str, Callable[[float], float]] = {
    "agreement": lambda percent: (100 - percent) ** 2,
    "rank_correlation": lambda correlation: (1 - correlation) ** 2,
    "wer": lambda percent: percent**2,
}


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

    The frontier only orders the plans; whether one is within budget is always measured. Until one
    is, the search goes on even without time, but then in long strides.
    """
    clock, phase = builder.job.clock, Phase.NATIVE_SEARCH if native else Phase.SEARCH
    tried: dict[int, Candidate] = {}
    failing, passing, index, spare_db = -1, len(points), 0, 0.0
    while passing - failing > 1 and not _are_close(points, failing, passing):
        if tried:
            is_held, has_time = passing < len(points), clock.allows(phase)
            if not has_time and (is_held or clock.must_hurry):
                break
            spare_db = 0 if is_held else spare_db + _SPARE_DB * (1 if has_time else 2)
            allowed = points[index].noise * _room(tried[index], builder) / 10 ** (spare_db / 10)
            likely = next((i for i, each in enumerate(points) if each.noise <= allowed), passing)
            # A prediction outside what is still open has been proved wrong.
            is_open = failing < likely <= passing
            index = min(likely, passing - 1) if is_open else (failing + passing) // 2
        tried[index] = builder.attempt(plan.with_layers(points[index].layers), native)
        if tried[index].shortfalls:
            failing = index
        else:
            passing = index
        if len(tried) >= _MOST_TRIES and passing < len(points):
            break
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


def _room(candidate: Candidate, builder: Builder) -> float:
    """By what factor its noise may grow, or must shrink, as far as the limits tell."""
    steering, factors = candidate.assessment.steering, [math.inf]
    for limit in (limit for limit in builder.job.limits if limit.metric in steering):
        value = limit.safe_value(steering[limit.metric])
        if (noise_of := (NOISE_OF | _OF_FLIPS).get(limit.metric)) and noise_of(value) > 0:
            factors.append(noise_of(limit.bound) / noise_of(value))
    return 0.5 if candidate.shortfalls and min(factors) >= 1 else min(factors)


def _are_close(points: Sequence[Point], failing: int, passing: int) -> bool:
    inside = failing >= 0 and passing < len(points)
    return inside and points[passing].cost <= points[failing + 1].cost * _CLOSE_ENOUGH
