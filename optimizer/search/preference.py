"""What stands in for measured speed where INT8 is demanded, or where nothing can be timed."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from fusewright.optimizer.graph.layers import Convolution, Recurrent
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.quantization.plan import FLOAT, STATIC, LayerPlan
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.conversions import FLOAT_CODE
from fusewright.optimizer.search.frontier import Costs, Point


def counts_as_int8(point: Point, costs: Costs, builder: Builder) -> bool:
    """Any INT8 layer does, but whoever asked for INT8 gets half of the layers or of their time."""
    int8 = [name for name in costs.options if point.layers[name] != FLOAT]
    if builder.job.options.precision != "int8" or not int8:
        return bool(int8) and may_win_untimed(int8, builder)
    saving = sum(costs.in_float[name] for name in int8)
    time_share = saving / sum(costs.in_float[name] for name in costs.options)
    return max(len(int8) / len(costs.options), time_share) >= 0.5


def may_win_untimed(int8: Iterable[str], builder: Builder) -> bool:
    """Under `auto` on a stand-in, no benchmark will show a gain, so most work must be in INT8."""
    if not builder.job.runtime.is_stand_in or builder.job.options.precision != "auto":
        return True
    products = {name: multiplications(name, builder) for name in builder.quantizer.layers}
    return sum(products[name] for name in int8) >= sum(products.values()) / 2


def multiplications(name: str, builder: Builder) -> float:
    """The multiplications of a layer in one run, or 0 where calibration did not see its size."""
    layer, seen = builder.quantizer.layers[name], builder.quantizer.statistics.tensors
    if isinstance(layer, Convolution):
        return seen[name_of(layer.output)].elements * layer.depth
    elements = seen[layer.input_name].elements if layer.input_name in seen else 0
    return elements * (
        layer.size / layer.shape[2] if isinstance(layer, Recurrent) else layer.channels
    )


def as_asked(costs: Costs, builder: Builder) -> Costs:
    """Counted costs favour INT8 already."""
    is_demanded = builder.job.options.precision == "int8" and builder.job.runtime.guides_search
    return favouring_int8(costs) if is_demanded else costs


def favouring_int8(costs: Costs, preferred: Collection[LayerPlan] = (STATIC,)) -> Costs:
    """Costs under which a layer leaves INT8 only for its noise, never for its speed.

    Likewise a layer leaves its preferred form only for its noise.
    """
    floor = max(sum(costs.in_float.values()), 1e-3) / len(costs.in_float) / 10
    in_float = {name: max(cost, floor) for name, cost in costs.in_float.items()}
    options = {
        name: [
            replace(option, cost=in_float[name] * (0.5 if option.form in preferred else 0.55))
            for option in listed
        ]
        for name, listed in costs.options.items()
    }
    conversions = {
        pair: min(cost, *(in_float[name] / 16 for name in pair))
        for pair, cost in costs.conversions.items()
        if FLOAT_CODE not in pair
    }
    return Costs(in_float, options, conversions)
