"""The plans that trade cost against noise best, from the cheapest to the most accurate.

A cost is milliseconds, multiplications where nothing can be timed, or bytes where size is the aim.
For a price p of noise, the best plan minimizes

    sum over layers of (cost + p * noise)  +  sum over neighbours of unlike precision of conversion

which is a minimum cut. Paying for conversions is what keeps float layers together in runs. Raising
the price from zero walks along the frontier.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from fusewright.optimizer.quantization.plan import FLOAT, LayerPlan

_PRICES = 240
_CAPACITY = 2**30
# Plans this close cannot be told apart by timing them, so the more accurate one stands in.
_SAME_COST = 1.005


@dataclass(frozen=True)
class Option:
    form: LayerPlan
    cost: float
    noise: float


@dataclass(frozen=True)
class Costs:
    in_float: Mapping[str, float]
    options: Mapping[str, Sequence[Option]]
    """The lossy forms of each layer that may have one."""
    conversions: Mapping[tuple[str, str], float]
    """Paid where one of the two layers is in INT8 and the other is not."""


@dataclass(frozen=True)
class Point:
    layers: dict[str, LayerPlan]
    cost: float
    noise: float


def frontier(costs: Costs) -> list[Point]:
    """The last point is the plan in which every layer is in float."""
    points: list[Point] = []
    for point in _cheapest_at_each(_prices(costs), costs):
        if not points or point.noise < points[-1].noise:
            points.append(point)
    all_float = point_of(costs, {})
    if points[-1].layers != all_float.layers:
        points.append(all_float)
    thinned, anchor = [points[0]], points[0].cost
    for point in points[1:]:
        if point.cost <= anchor * _SAME_COST:
            thinned[-1] = point
        else:
            thinned.append(point)
            anchor = point.cost
    return thinned


def _prices(costs: Costs) -> list[float]:
    ratios = [
        max(costs.in_float[name], option.cost) / option.noise
        for name, options in costs.options.items()
        for option in options
        if option.noise > 0 and option.cost > 0
    ]
    return [0.0, *np.geomspace(min(ratios) / 1e3, max(ratios) * 10, _PRICES)] if ratios else [0.0]


def _cheapest_at_each(prices: Sequence[float], costs: Costs) -> Iterator[Point]:
    """A plan that is the cheapest at two prices is so between them, which spares most cuts."""
    at = cache(lambda index: _cheapest(costs, prices[index]))

    def after(low: int, high: int) -> Iterator[Point]:
        if high - low > 1 and at(low).layers != at(high).layers:
            yield from after(low, middle := (low + high) // 2)
            yield from after(middle, high)
        else:
            yield at(high)

    yield at(0)
    yield from after(0, len(prices) - 1)


def _cheapest(costs: Costs, price: float) -> Point:
    best = {
        name: min(options, key=lambda option: option.cost + price * option.noise)
        for name, options in costs.options.items()
    }
    index = {name: number for number, name in enumerate(best)}
    int8_side, float_side = len(index), len(index) + 1
    # A layer that would lose more than all its conversions cost is decided; capping it keeps the
    # other capacities precise.
    ceiling = 2 * sum(costs.conversions.values()) + sum(costs.in_float.values())
    edges = []
    for name, option in best.items():
        gain = costs.in_float[name] - option.cost - price * option.noise
        ends = (int8_side, index[name]) if gain > 0 else (index[name], float_side)
        edges.append((*ends, min(abs(gain), ceiling)))
    for pair, cost in costs.conversions.items():
        first, second = (index.get(name, float_side) for name in pair)
        edges += [(first, second, cost), (second, first, cost)]
    reached = _source_side_of_minimum_cut(edges, int8_side, float_side)
    return point_of(
        costs, {name: option for name, option in best.items() if index[name] in reached}
    )


def _source_side_of_minimum_cut(
    edges: Sequence[tuple[int, int, float]], source: int, sink: int
) -> set[int]:
    proper = [edge for edge in edges if edge[0] != edge[1] and edge[2] > 0]
    if not proper:
        return {source}
    tails, heads, weights = map(np.array, zip(*proper, strict=True))
    capacities = np.ceil(weights * (_CAPACITY / weights.sum())).astype(np.int32)
    graph = csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    residual = graph - maximum_flow(graph, source, sink).flow
    residual.eliminate_zeros()
    return set(breadth_first_order(residual, source, return_predecessors=False).tolist())


def point_of(costs: Costs, int8: Mapping[str, Option]) -> Point:
    conversions = (cost for (a, b), cost in costs.conversions.items() if (a in int8) != (b in int8))
    layers = (int8[name].cost if name in int8 else cost for name, cost in costs.in_float.items())
    return Point(
        layers={name: int8[name].form if name in int8 else FLOAT for name in costs.in_float},
        cost=sum(layers) + sum(conversions),
        noise=sum(option.noise for option in int8.values()),
    )
