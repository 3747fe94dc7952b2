"""Cross-layer equalization: gives the channels of an activation similar ranges, at no cost.

ReLU, pooling and Add commute with a positive factor per channel. So the Convs that write a tensor
can divide a channel by a factor, and the Convs that read it multiply it back. Tensors joined by
such ops, a whole residual stream for one, form a space that shares its factors. A space is left
alone if anything else reads or writes it, or if it holds a graph output.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from fusewright.optimizer.calibration.statistics import TensorStatistics
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.layers import Floats, Layer, find_layers
from fusewright.optimizer.graph.query import is_op, name_of

_COMMUTING = (
    "Add",
    "AveragePool",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "LeakyRelu",
    "MaxPool",
    "Relu",
)
# A channel that was all but silent in calibration may not be on other inputs.
_MIN_SHARE = 1 / 16


@dataclass(frozen=True)
class Factors:
    """What each layer's input and output channels are divided by, by layer name."""

    inputs: dict[str, Floats]
    outputs: dict[str, Floats]


def find_factors(
    model: ir.Model,
    seen: Mapping[str, TensorStatistics],
    strength: float,
    fixed: Collection[str],
) -> Factors:
    """`fixed` names tensors whose values must not change."""
    convolutions = {
        layer.node: layer for layer in find_layers(model).values() if is_op(layer.node, "Conv")
    }
    factors = Factors({}, {})
    for space in _spaces(model):
        writers = {value.producer() for value in space}
        readers = {use.node for value in space for use in value.uses()}
        closed = all(
            node in convolutions or _commutes(node, model) for node in (*writers, *readers)
        ) and not any(value.is_graph_output() or value.name in fixed for value in space)
        widths = {convolutions[node].channels for node in writers if node in convolutions}
        shares = _channel_shares([seen.get(name_of(value)) for value in space]) if closed else None
        if shares is None or len(widths) != 1:
            continue
        factor = (np.maximum(shares, _MIN_SHARE) ** strength).astype(np.float32)
        factors.outputs.update({name_of(n): factor for n in convolutions.keys() & writers})
        factors.inputs.update({name_of(n): factor for n in convolutions.keys() & readers})
    return factors


def equalize(model: ir.Model, factors: Factors) -> ir.Model:
    """A copy with the same outputs, nodes and names, and other weights."""
    copy = model.clone()
    editor = Editor(copy)
    for name, layer in find_layers(copy).items():
        if name in factors.inputs or name in factors.outputs:
            _rescale(layer, factors.inputs.get(name), factors.outputs.get(name), editor)
    return copy


def _commutes(node: ir.Node | None, model: ir.Model) -> bool:
    return node is not None and node.graph is model.graph and is_op(node, *_COMMUTING)


def _spaces(model: ir.Model) -> list[set[ir.Value]]:
    joined = DisjointSet(node.outputs[0] for node in model.graph if is_op(node, "Conv"))
    for node in model.graph:
        if _commutes(node, model):
            joined.add(node.outputs[0])
            for value in node.inputs:
                joined.add(value)
                joined.merge(value, node.outputs[0])
    return list(joined.subsets())


def _channel_shares(tensors: list[TensorStatistics | None]) -> Floats | None:
    """How much of its tensor's range each channel needs, in the tensor where it needs most."""
    shares = []
    for seen in tensors:
        if seen is None or seen.channel_low is None or seen.channel_high is None:
            continue
        peaks = np.maximum(seen.channel_high, -seen.channel_low)
        if seen.has_masks:
            return None
        if peaks.max() > 0:
            shares.append(peaks / peaks.max())
    return np.max(shares, axis=0) if len({len(share) for share in shares}) == 1 else None


def _rescale(layer: Layer, inputs: Floats | None, outputs: Floats | None, editor: Editor) -> None:
    weights, bias = layer.weights, layer.bias()
    grouped = weights.reshape(layer.groups, layer.channels // layer.groups, weights.shape[1], -1)
    if inputs is not None:
        grouped = grouped * inputs.reshape(layer.groups, 1, -1, 1)
    if outputs is not None:
        grouped, bias = grouped / outputs.reshape(layer.groups, -1, 1, 1), bias / outputs
    layer.node.resize_inputs(3)
    for index, (part, array) in enumerate(
        (("weight", grouped.reshape(weights.shape)), ("bias", bias))
    ):
        layer.node.replace_input_with(index + 1, editor.constant(array, f"{layer.name}/{part}"))
