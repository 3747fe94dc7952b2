"""Finds the fastest plan on a frontier that really keeps to the budget."""

from collections.abc import Sequence

from optimizer.clock import Phase
from optimizer.quantization.plan import FLOAT, Plan
from optimizer.search.contender import Contender
from optimizer.search.frontier import Costs, Point, frontier
from optimizer.search.workbench import Workbench

# Bisecting on between plans this close in time would gain less than timing can show.
_CLOSE_ENOUGH = 1.015


def descend(plan: Plan, costs: Costs, bench: Workbench, native: bool) -> list[Contender]:
    """Bisect the frontier with real models. Returns all that were tried, the fastest first.

    The frontier only orders the plans; whether one is within budget is always measured.
    """
    points = [point for point in frontier(costs) if _counts_as_int8(point, costs, bench)]
    phase = Phase.NATIVE_SEARCH if native else Phase.SEARCH
    tried: dict[int, Contender] = {}
    failing, passing = -1, len(points)
    while passing - failing > 1 and not _are_close(points, failing, passing):
        if tried and not bench.job.clock.allows(phase):
            break
        index = (failing + passing) // 2 if tried else 0
        tried[index] = bench.attempt(plan.with_layers(points[index].layers), native)
        if tried[index].shortfalls:
            failing = index
        else:
            passing = index
    return [tried[index] for index in sorted(tried)]


def _are_close(points: Sequence[Point], failing: int, passing: int) -> bool:
    inside = failing >= 0 and passing < len(points)
    return inside and points[passing].ms <= points[failing + 1].ms * _CLOSE_ENOUGH


def _counts_as_int8(point: Point, costs: Costs, bench: Workbench) -> bool:
    """Any INT8 layer does, but whoever asked for INT8 gets half of the layers or of their time."""
    int8 = [name for name in costs.options if point.layers[name] != FLOAT]
    if bench.job.options.precision != "int8" or not int8:
        return bool(int8)
    time_share = sum(costs.float_ms[n] for n in int8) / sum(
        costs.float_ms[n] for n in costs.options
    )
    return max(len(int8) / len(costs.options), time_share) >= 0.5
