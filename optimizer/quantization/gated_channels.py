"""A scale for each channel around a gated activation that leads to a depthwise Conv.

    Conv -> x -> HardSwish or SiLU -> y -> depthwise Conv

The channels of x and y often differ a hundredfold in range, and the depthwise Conv magnifies the
small ones with their rounding errors. Equalization cannot help, since y = x * gate(x) does not
commute with a factor f. But only the gate needs the true x:

    y / f  =  x / f * gate(x / f * f)

So the first Conv writes x / f and the second reads y / f, which changes only the scales of their
weights, and one integer Mul restores x for the gate. Beside a float layer, a float Mul converts.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.calibration.ranges import STEPS
from fusewright.optimizer.calibration.statistics import TensorStatistics
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.graph.editor import Editor, Emitter
from fusewright.optimizer.graph.epilogue import links_after, name_of_nodes, readers_of
from fusewright.optimizer.graph.layers import Floats, Layer
from fusewright.optimizer.graph.qdq import DEQUANTIZE, ONLY_ROUNDS, QUANTIZE
from fusewright.optimizer.graph.query import (
    graph_of,
    is_op,
    name_of,
    producer_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.quantization.plan import (
    MIDDLE,
    PLAN_REMEDY,
    ChannelPlan,
    Plan,
    TensorPlan,
)
from fusewright.optimizer.quantization.rules import Activations, Rules
from fusewright.optimizer.quantization.weights import LayerWeights

# Below 1, a channel gets the more room the smaller it was: other inputs may not leave it so small.
_STRENGTH = 0.8
_MIN_SHARE = 1 / 64
# The extra Mul must at least halve the noise that rounding y causes.
_WORTHWHILE_NOISE = 0.5
# Beyond it, a Sigmoid rounds to its lowest or highest level.
_SIGMOID_REACH = 6.25

WeightsOf = Callable[[str], LayerWeights]


def plan_channels(
    layers: Mapping[str, Layer], seen: Mapping[str, TensorStatistics], plan: Plan, rules: Rules
) -> dict[str, ChannelPlan]:
    """For each x and y that gain by it."""
    planned: dict[str, ChannelPlan] = {}
    readers = {layer.input: layer for layer in layers.values() if layer.is_depthwise}
    for layer in () if rules.fuses_epilogues else layers.values():
        link = _activation_after(layer)
        if not link or (reader := readers.get(link[-1].outputs[0])) is None:
            continue
        names = (name_of(layer.output), reader.input_name)
        ends = [_channel_ends(seen[name]) for name in names if name in plan.tensors]
        if len(ends) < 2 or not all(each.any() for each in ends):
            continue
        peaks = np.abs(ends[0]).max(axis=0)
        shares = np.ceil(STEPS * np.maximum(peaks / peaks.max(), _MIN_SHARE) ** _STRENGTH)
        x, y = (_covering(each, shares) for each in ends)
        gains = np.square(reader.matrix()).sum(axis=(1, 2))
        noise = gains @ np.square(y.scale * shares / STEPS)
        if noise < _WORTHWHILE_NOISE * gains.sum() * plan.tensors[names[1]].scale ** 2:
            planned.update(zip(names, (x, y), strict=True))
    return planned


def with_even_channels(
    editor: Editor, layers: Collection[Layer], plan: Plan, weights_of: WeightsOf, rules: Rules
) -> tuple[Plan, WeightsOf]:
    """Has these INT8 Convs write x / f and read y / f. Returns the ranges and weights for that."""
    writers = _planned(((x, x.output) for x in layers if is_op(x.nodes[-1], "Conv")), plan)
    readers = _planned(((x, x.input) for x in layers if x.is_depthwise), plan)
    unconverted, tensors = dict(readers), dict(plan.tensors)
    for node, own in writers.items():
        x, link = node.outputs[0], _activation_after(Layer(node))
        reader = sole_consumer(link[-1].outputs[0]) if link else None
        has_same_shares = reader in readers and readers[reader].shares == own.shares
        if reader and has_same_shares and not any(each.name in plan.float_nodes for each in link):
            y = _write_activation(editor.ahead_of(link[-1], name_of(link[-1])), x, link, own, rules)
            reader.replace_input_with(0, y)
            tensors[name_of(y)] = unconverted.pop(reader)
            graph_of(node).remove(link, safe=True)
        else:
            factors = editor.constant(_factors(own)[None, :, None, None], f"{x.name}/factors")
            editor.insert_after(x, "Mul", [factors], f"{node.name}/restore")
        tensors[name_of(x)] = own
    for node, own in unconverted.items():
        emit = editor.ahead_of(node, name_of(node))
        y = emit(
            "Mul", required_input(node, 0), emit.constant(1 / _factors(own)[None, :, None, None])
        )
        node.replace_input_with(0, y)
        tensors[name_of(y)] = own
    divisors, multipliers = (
        {node.name: _factors(own) for node, own in each.items()} for each in (writers, readers)
    )

    def rescaled(name: str) -> LayerWeights:
        weights, divisor = weights_of(name), divisors.get(name, 1)
        if name not in divisors and name not in multipliers:
            return weights
        scales = weights.scales * multipliers.get(name, 1) / divisor
        return replace(weights, scales=scales, bias=weights.bias / divisor)

    return plan.model_copy(update={"tensors": tensors}), rescaled


def _activation_after(layer: Layer) -> list[ir.Node]:
    link = next(links_after(layer.node, readers_of), []) if is_op(layer.node, "Conv") else []
    return link if link and name_of_nodes(link) in ("HardSwish", "SiLU") else []


def _channel_ends(seen: TensorStatistics) -> Floats:
    """Shaped (2, channels), or empty where they are not known."""
    return np.array([] if seen.channel_low is None else [seen.channel_low, seen.channel_high])


def _covering(ends: Floats, shares: Floats) -> ChannelPlan:
    evened = ends * STEPS / shares
    whole = TensorPlan.covering(min(float(evened.min()), 0), max(float(evened.max()), 0), "minmax")
    return ChannelPlan(**dict(whole), shares=[int(share) for share in shares])


def _planned(ends: Iterable[tuple[Layer, ir.Value]], plan: Plan) -> dict[ir.Node, ChannelPlan]:
    found = {}
    for layer, value in ends:
        if (own := plan.channels.get(name_of(value))) is None:
            continue
        if len(own.shares) != layer.channels or len(layer.shape) != 4:
            raise InvalidOptionsError(
                f"The plan's channels do not fit tensor '{value.name}'. {PLAN_REMEDY}"
            )
        found[layer.node] = own
    return found


def _factors(plan: ChannelPlan) -> Floats:
    return np.array(plan.shares, np.float32) / np.float32(STEPS)


def _write_activation(
    emit: Emitter, evened: ir.Value, link: list[ir.Node], plan: ChannelPlan, rules: Rules
) -> ir.Value:
    """From x / f to y / f, with the Q/DQ pairs that lie in between."""

    def levels(unsigned: object) -> ir.Value:
        array = np.array(unsigned)
        is_unsigned = rules.activations is Activations.UINT8
        return emit.constant(array.astype(np.uint8) if is_unsigned else np.int8(array - MIDDLE))

    def quantized(value: ir.Value, scale: float, zero_point: int, clips: bool = False) -> ir.Value:
        result = emit(QUANTIZE, value, emit.constant(np.float32(scale)), levels(zero_point))
        producer_of(result).meta[ONLY_ROUNDS] = not clips
        return result

    def restored(value: ir.Value, scale: float = 1 / STEPS, zero_point: int = 0) -> ir.Value:
        return emit(DEQUANTIZE, value, emit.constant(np.float32(scale)), levels(zero_point))

    x = emit("Mul", evened, restored(levels(np.reshape(plan.shares, (1, -1, 1, 1)))))
    x.name, evened.name = evened.name, x.name  # A tensor's name keeps its meaning.
    if is_op(link[0], "Sigmoid"):
        grid = (_SIGMOID_REACH / MIDDLE, MIDDLE)
        gate = quantized(emit("Sigmoid", restored(quantized(x, *grid), *grid)), 1 / STEPS, 0)
    else:  # The levels of x between -3 and 3 are those of its HardSigmoid between 0 and 1.
        gate = quantized(x, 3 / MIDDLE, MIDDLE, clips=True)
    result = emit("Mul", evened, restored(gate))
    result.type, result.shape = evened.type, evened.shape
    return result
