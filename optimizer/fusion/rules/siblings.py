"""Layers that read the same input become one wide layer and a Split.

    [x * w1 + b1, x * w2 + b2]  =  Split(x * [w1, w2] + [b1, b2])

One product reads the input once, but the Split copies the result, so only timing can tell which is
faster. These are an Inception block's 1x1 Convs, and attention's Q, K and V projections.
"""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.folding import exact_bias, foldable_layer
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.graph.query import (
    attribute,
    is_op,
    producer_of,
    required_input,
    sole_consumer,
)

# Split takes its sizes as an input from here on.
_OPSET = 13


def _kind(node: ir.Node) -> tuple[Hashable, Layer] | None:
    """The layer, with what its siblings must share. None if it cannot be merged."""
    with suppress(DeclinedError):
        layer = foldable_layer(node)
        if set(layer.shape[2:]) - {1} or layer.groups != 1:
            return None
        if exact_bias(layer).shape != (layer.channels,) or any(attribute(node, "pads", ())):
            return None
        strides = tuple(attribute(node, "strides", [1] * (len(layer.shape) - 2)))
        gemm = [attribute(node, name, 0) for name in ("transA", "transB")]
        return (node.op_type, strides, *gemm, layer.alpha), layer
    return None


def _merge(rewriter: Rewriter, node: ir.Node) -> bool:
    source = required_input(node, 0)
    own = _kind(node)
    if own is None or rewriter.seen.setdefault((source, own[0]), node) is not node:
        return False
    found = [
        _kind(reader)
        for reader, index in source.uses()
        if index == 0 and reader.graph is node.graph and is_op(reader, node.op_type)
    ]
    layers = [layer for kind, layer in filter(None, found) if kind == own[0]]
    if len(layers) < 2:
        return False
    rewriter.require_opset(_OPSET)
    wide, results = _wide_layer(rewriter, node, layers), [layer.output for layer in layers]
    readers = [sole_consumer(value) for value in results]
    if all(is_op(reader, "Relu") for reader in readers):  # So that the runtime still fuses it.
        wide = rewriter.emit(node, "Relu", wide)
        results = [reader.outputs[0] for reader in readers if reader is not None]
    sizes = np.array([layer.channels for layer in layers], np.int64)
    operands = [wide, rewriter.constant(node, sizes, f"{node.name}_sizes")]
    axis = 1 if is_op(node, "Conv") else -1
    split = rewriter.insert(node, "Split", operands, {"axis": axis}, outputs=len(layers))
    for old, new in zip(results, split.outputs, strict=True):
        rewriter.supersede(old, new)
    return True


def _wide_layer(rewriter: Rewriter, first: ir.Node, layers: list[Layer]) -> ir.Value:
    weights = np.concatenate([layer.weights for layer in layers], layers[0].output_axis)
    biases = np.concatenate([exact_bias(layer) for layer in layers]).astype(weights.dtype)
    weight = rewriter.constant(first, weights, f"{first.name}_merged_weight")
    attributes = {name: found for name, found in first.attributes.items() if name != "beta"}
    wide = rewriter.emit(first, first.op_type, first.inputs[0], weight, **attributes)
    if biases.any():
        bias = rewriter.constant(first, biases, f"{first.name}_merged_bias")
        if is_op(first, "MatMul"):
            return rewriter.emit(first, "Add", wide, bias)
        rewriter.set_input(producer_of(wide), 2, bias)
    return wide


MERGE_CONVS = Rule("merge-sibling-convs", "1x1 Convs on one input merged", ("Conv",), _merge)
MERGE_PROJECTIONS = Rule(
    "merge-projections",
    "Projections of one input, such as Q, K and V, merged",
    ("Gemm", "MatMul"),
    _merge,
)
