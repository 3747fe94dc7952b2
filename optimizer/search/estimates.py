"""Points of the frontier that the search did not build, estimated from those that it did.

The per-layer costs give only the way from one plan to another. So each estimate starts from the
nearest candidate that was measured: its error grows with the predicted noise, and its time moves
towards the float model's with the predicted cost.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fusewright.optimizer.quantization.plan import FLOAT, Plan
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.frontier import Costs, Point, frontier, point_of

_MOST_POINTS = 6
# Points nearer than this in speed could not be told apart by timing them.
_APART = 1.04
# A figure, once the noise has grown by a factor. Flips grow with the error, not with its square.
_WITH_MORE_NOISE: dict[str, Callable[[float, float], float]] = {
    "sqnr_db": lambda decibels, factor: decibels - 10 * math.log10(factor),
    "cosine": lambda cosine, factor: max(1 - (1 - cosine) * factor, 0),
    "kl": lambda nats, factor: nats * factor,
    "spectral_db": lambda decibels, factor: decibels * math.sqrt(factor),
    "wer": lambda percent, factor: min(percent * math.sqrt(factor), 100),
    "rank_correlation": lambda value, factor: max(1 - (1 - value) * math.sqrt(factor), 0),
}


@dataclass(frozen=True)
class Estimated:
    plan: Plan
    speedup: float
    metrics: dict[str, float]


def estimate_points(
    costs: Costs, measured: Sequence[tuple[Candidate, float]], float_speedup: float
) -> list[Estimated]:
    """The fastest first. `measured` has candidates of one kind, each with its speed-up."""
    taken = [float_speedup, *(speedup for _, speedup in measured)]
    points = sorted(_estimates(costs, measured, float_speedup), key=lambda each: each.speedup)
    if not points:
        return []
    apart = max(_APART, (points[-1].speedup / points[0].speedup) ** (1 / _MOST_POINTS))
    kept: list[Estimated] = []
    for each in points:
        is_new = all(max(each.speedup / other, other / each.speedup) >= _APART for other in taken)
        if is_new and each.speedup >= (kept[-1].speedup * apart if kept else float_speedup):
            kept.append(each)
    return kept[::-1][:_MOST_POINTS]


def _estimates(
    costs: Costs, measured: Sequence[tuple[Candidate, float]], float_speedup: float
) -> Iterator[Estimated]:
    all_float = point_of(costs, {})
    anchors = [
        (at, each, each.plan, speedup)
        for each, speedup in measured
        if each.plan and not each.assessment.fidelity.non_finite_outputs
        for at in [_place_of(each.plan, costs)]
        if at.noise > 0 and at.cost < all_float.cost and speedup > float_speedup
    ]
    for point in frontier(costs) if anchors else ():
        if point.noise <= 0:
            continue
        at, anchor, plan, speedup = min(anchors, key=lambda x: abs(x[0].cost - point.cost))
        towards_float = (point.cost - at.cost) / (all_float.cost - at.cost)
        time = (1 - towards_float) / speedup + towards_float / float_speedup
        known = anchor.assessment.fidelity.metrics
        metrics = {
            name: grown(known[name].value, point.noise / at.noise)
            for name, grown in _WITH_MORE_NOISE.items()
            if name in known
        }
        # Far beyond the anchor, a straight line would promise anything.
        yield Estimated(_moved_to(point, plan, costs), 1 / max(time, 0.5 / speedup), metrics)


def _place_of(plan: Plan, costs: Costs) -> Point:
    options = ((name, each) for name, listed in costs.options.items() for each in listed)
    return point_of(costs, {name: x for name, x in options if x.form == plan.layers.get(name)})


def _moved_to(point: Point, plan: Plan, costs: Costs) -> Plan:
    """Layers that the costs do not know, such as stored tables, stay as they are."""
    plan = plan.with_layers({name: point.layers[name] for name in costs.options})
    winograd = [name for name in plan.byte_winograd if plan.layers.get(name) != FLOAT]
    return plan.model_copy(update={"byte_winograd": winograd})
