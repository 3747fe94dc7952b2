"""Which layers and nodes must stay in float whatever the search finds, and why."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.calibration.ranges import STEPS
from fusewright.optimizer.calibration.statistics import TensorStatistics
from fusewright.optimizer.graph.layers import (
    Convolution,
    Dense,
    EmbeddingTable,
    Layer,
    TransposedConvolution,
)
from fusewright.optimizer.graph.query import attribute, is_op, name_of
from fusewright.optimizer.measure.sqnr import small_channels
from fusewright.optimizer.measure.traits import ROUNDING_NOISE
from fusewright.optimizer.quantization.placement import data_inputs
from fusewright.optimizer.quantization.plan import INT4, WEIGHTS, LayerPlan
from fusewright.optimizer.quantization.rules import PORTABLE, Rules

EXCLUDED = "excluded by the options"
_NOT_FINITE = "its weights are not all finite"
# An output channel that spans fewer levels than this may come out constant.
_FEWEST_LEVELS = 4


def is_excluded(node: ir.Node, patterns: Sequence[str]) -> bool:
    """A name counts as it stands before it counts as a pattern, since it may hold brackets."""
    name = name_of(node)
    return any(p in (name, node.op_type) or fnmatchcase(name, p) for p in patterns)


def float_nodes(
    model: ir.Model,
    seen: Mapping[str, TensorStatistics],
    exclude: Sequence[str],
    unexercised: Collection[str] = (),
) -> list[str]:
    """The nodes that must not be drawn into a run of INT8 layers."""
    masked = {name for name, tensor in seen.items() if tensor.has_masks}
    return [
        name_of(node)
        for node in model.graph
        if is_excluded(node, exclude)
        or _is_mispooled(node)
        or any(value.name in masked for value in node.outputs)
        or any(
            v.name in seen and v.name in unexercised for v in (*data_inputs(node), *node.outputs)
        )
    ]


def _is_mispooled(node: ir.Node) -> bool:
    """The runtime's integer AveragePool refuses `dilations`, and miscounts an overhang."""
    overhangs = attribute(node, "ceil_mode", 0) and attribute(node, "count_include_pad", 0)
    return is_op(node, "AveragePool") and ("dilations" in node.attributes or bool(overhangs))


def float_layers(
    layers: Mapping[str, Layer],
    seen: Mapping[str, TensorStatistics],
    exclude: Sequence[str],
    rules: Rules = PORTABLE,
) -> dict[str, str]:
    """The reason why it cannot compute in INT8, by layer name."""
    # Where epilogues are fused, a head hands on its result in float.
    heads = set() if rules.fuses_epilogues else set(_heads(layers))
    reasons = {}
    for name, layer in layers.items():
        touched = (v for node in layer.nodes for v in (*data_inputs(node), *node.outputs))
        if any(is_excluded(node, exclude) for node in layer.nodes):
            reasons[name] = EXCLUDED
        elif isinstance(layer, TransposedConvolution):
            reasons[name] = "the runtime has no INT8 kernel for ConvTranspose"
        elif not layer.is_finite:
            reasons[name] = _NOT_FINITE
        elif any(seen[name_of(v)].has_masks for v in touched if v.name in seen):
            reasons[name] = "it handles infinite or mask values"
        elif not seen[layer.input_name].elements:
            reasons[name] = "its input was empty in every sample"
        elif name in heads and _mixes_ranges(seen[name_of(layer.output)]):
            reasons[name] = "one scale for its output would erase the smaller channels"
    return reasons


def unexercised_layers(layers: Mapping[str, Layer], tensors: Mapping[str, str]) -> dict[str, str]:
    """The reason why no fixed scale can be fitted to it, by layer name."""
    reasons = {}
    for name, layer in layers.items():
        touched = [name_of(v) for node in layer.nodes for v in (*data_inputs(node), *node.outputs)]
        # A Conv's result is rounded too, but not a MatMul's.
        rounded = touched if isinstance(layer, Convolution) else [layer.input_name]
        if why := next(filter(None, map(tensors.get, rounded)), None):
            reasons[name] = why
    return reasons


def unstorable_layers(
    layers: Mapping[str, Layer], exclude: Sequence[str], rules: Rules
) -> dict[str, str]:
    """The reason why its weights cannot be stored as integers, by layer name."""
    reasons = {}
    for name, layer in layers.items():
        if any(is_excluded(node, exclude) for node in layer.nodes):
            reasons[name] = EXCLUDED
        elif not storage_forms(layer, rules):
            reasons[name] = "the target cannot look up integer rows"
        elif not layer.is_finite:
            reasons[name] = _NOT_FINITE
    return reasons


def storage_forms(layer: Layer, rules: Rules) -> list[LayerPlan]:
    """The forms that a layer's weights may be stored in under `int4`, the smallest first."""
    if isinstance(layer, EmbeddingTable) and not rules.integer_tables:
        return []
    if not rules.int4_by_channel and all(layer.depth % block for block in rules.int4_blocks):
        return [WEIGHTS]
    # Two of a row's weights share a byte.
    is_packable = isinstance(layer, EmbeddingTable) and layer.depth % 2 == 0
    return [INT4, WEIGHTS] if is_packable or isinstance(layer, Dense) else [WEIGHTS]


def _heads(layers: Mapping[str, Layer]) -> Iterator[str]:
    """The Convs whose result reaches a graph output without passing another layer."""
    owner = {node: layer for layer in layers.values() for node in layer.nodes}
    graph = next(iter(owner)).graph if owner else None
    waiting = [value.producer() for value in graph.outputs] if graph is not None else []
    visited = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        if node not in owner:
            waiting += node.predecessors() if node.op_type != "Shape" else []
        elif isinstance(owner[node], Convolution):
            yield owner[node].name


def _mixes_ranges(seen: TensorStatistics) -> bool:
    if seen.channel_low is None or seen.channel_high is None:
        return False
    low, high = seen.channel_low.astype(np.float64), seen.channel_high.astype(np.float64)
    spans, whole = high - low, max(high.max(), 0) - min(low.min(), 0)
    erased = (spans > ROUNDING_NOISE * whole) & (spans < _FEWEST_LEVELS * whole / STEPS)
    return bool(erased.any() or small_channels(np.maximum(high, -low)))
