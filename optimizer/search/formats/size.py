"""The search of the formats that are chosen for their size: a layer's cost is its bytes."""

from collections import defaultdict
from collections.abc import Mapping

from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.quantization.plan import Form, Plan
from fusewright.optimizer.quantization.rounding import four_bits
from fusewright.optimizer.quantization.rules import Rules
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.frontier import Costs, Option, Point, frontier
from fusewright.optimizer.search.sensitivity import Probe

_BYTES = {Form.FLOAT: 4, Form.HALF: 2, Form.WEIGHTS: 1}


def size_frontier(plan: Plan, noise: Mapping[Probe, float], builder: Builder) -> list[Point]:
    """From the smallest plan to the most accurate, of those with a layer in the plan's format.

    Layers that must stay in float are not counted: a large one would make all plans look alike.
    """
    layers, sharers = builder.quantizer.layers, builder.quantizer.float_model().sharers

    def cost(name: str, form: Form) -> float:
        """Weights that several layers share are stored once."""
        share = (1 + len(layers[name].twins)) / len(sharers[name])
        return share * _bytes(layers[name], form, builder.quantizer.rules)

    options = defaultdict(list)
    for (name, form), its_noise in noise.items():
        options[name].append(Option(form, cost(name, form.precision), its_noise))
    in_float = {name: cost(name, Form.FLOAT) for name in options}
    points = frontier(Costs(in_float, dict(options), {}))
    return [p for p in points if any(form.precision == plan.format for form in p.layers.values())]


def _bytes(layer: Layer, form: Form, rules: Rules) -> float:
    if form == Form.INT4:
        scale_and_zero_point = 2.5 if rules.runtime_ops else 4.5
        return layer.size * (
            0.5 + scale_and_zero_point / four_bits(layer.depth, rules.int4_blocks).block
        )
    return layer.size * _BYTES[form]
