"""Folds a scale and a shift for each channel into a layer's constant float weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.fusion.affine import FLOAT_TYPES, doubles_of, rounded
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import (
    Layer,
    TransposedConvolution,
    kind_of,
    layer_at,
    matmul_biased_by,
)
from fusewright.optimizer.graph.qdq import DEQUANTIZE
from fusewright.optimizer.graph.query import is_constant, is_op, made_by, sole_consumer
from fusewright.optimizer.graph.scaling import Doubles


@dataclass(frozen=True)
class Parameters:
    """A layer's next weight and bias, in the model's type. None leaves one as it is."""

    weight: NDArray[Any] | None
    bias: NDArray[Any] | None


def foldable_layer(node: ir.Node) -> Layer:
    layer = layer_at(node)
    weights, bias = layer.weights_value, layer.bias_value
    if made_by(weights, DEQUANTIZE):
        raise DeclinedError(f"the weights of '{node.name}' are quantized")
    if not is_constant(weights) or (bias is not None and not is_constant(bias)):
        raise DeclinedError(f"the weights or the bias of '{node.name}' are not constant")
    if weights.dtype not in FLOAT_TYPES or 0 in layer.shape:
        raise DeclinedError(f"'{node.name}' has no float weights")
    if is_op(node, "MatMul") and len(layer.shape) != 2:
        raise DeclinedError(f"the weights of '{node.name}' are not a matrix")
    return layer


def layer_before(value: ir.Value) -> Layer | None:
    """The layer that produces the value, to be changed on behalf of the value's one reader."""
    node = value.producer()
    if node is not None and is_op(node, "Add"):
        node = matmul_biased_by(node)
    if node is None or not kind_of(node) or (is_op(node, "MatMul") and not is_weighted(node)):
        return None
    if sole_consumer(value) is None:
        raise DeclinedError(f"the result of '{node.name}' is also needed as it is")
    return foldable_layer(node)


def is_weighted(node: ir.Node) -> bool:
    """Whether its right side is a weight, and no activation as in attention."""
    return is_constant(node.inputs[1]) or made_by(node.inputs[1], DEQUANTIZE) is not None


def rank_of(rewriter: Rewriter, layer: Layer) -> int | None:
    """Of its input and of its output."""
    return rewriter.shapes.rank(layer.input) if is_op(layer.node, "MatMul") else len(layer.shape)


def channel_axis(layer: Layer) -> int:
    """Of its input and of its output, counted from the end, as broadcasting does."""
    return 1 - len(layer.shape)


def exact_bias(layer: Layer) -> Doubles:
    value = layer.bias_value
    return np.zeros(layer.channels) if value is None else doubles_of(value) * layer.beta


def followed_by(layer: Layer, scale: Doubles, shift: Doubles) -> Parameters:
    """The parameters that compute `layer(x) * scale + shift`."""
    blocks, factor = layer.weights, scale
    if isinstance(layer, TransposedConvolution):  # Its weight is [in, out / groups, ...].
        blocks, factor = _by_group(layer), scale.reshape(layer.groups, 1, -1, 1)
    elif layer.output_axis == 0:
        blocks, factor = blocks.reshape(layer.channels, -1), scale[:, None]
    return _parameters(layer, blocks, factor, exact_bias(layer) * scale + shift)


def preceded_by(layer: Layer, scale: Doubles, shift: Doubles) -> Parameters:
    """The parameters that compute `layer(x * scale + shift)`, where nothing is padded."""
    if layer.output_axis == 0:
        blocks, factor = _by_group(layer), scale.reshape(layer.groups, 1, -1, 1)
        offset = np.einsum("goit,gi->go", blocks, shift.reshape(layer.groups, -1)).ravel()
    else:
        blocks, factor, offset = layer.weights, scale[:, None], shift @ layer.weights
    return _parameters(layer, blocks, factor, exact_bias(layer) + offset * layer.alpha)


def update(rewriter: Rewriter, layer: Layer, parameters: Parameters) -> ir.Value:
    """Give the layer constants of its own, as others may share these. Returns its output."""
    node = layer.node
    if parameters.weight is not None:
        weight = rewriter.constant(node, parameters.weight, f"{node.name}_weight")
        rewriter.set_input(node, layer.weights_index, weight)
    if parameters.bias is None:
        return layer.output
    bias = rewriter.constant(node, parameters.bias, f"{node.name}_bias")
    if is_op(node, "MatMul") and not layer.epilogue:
        return _append_bias(rewriter, node, bias)
    rewriter.set_input(*layer.bias_slot, bias)
    node.attributes.pop("beta", None)
    return layer.output


def _by_group(layer: Layer) -> NDArray[Any]:
    """The weights as [groups, first axis, second axis, taps]."""
    first, second = layer.shape[:2]
    return layer.weights.reshape(layer.groups, first // layer.groups, second, -1)


def _parameters(layer: Layer, blocks: NDArray[Any], factor: Doubles, bias: Doubles) -> Parameters:
    weight = None
    with np.errstate(all="ignore"):
        if (factor != 1).any():
            weight = rounded(blocks * factor, blocks.dtype).reshape(layer.shape)
    needs_bias = bias.any() or layer.bias_value is not None
    return Parameters(weight, rounded(bias, blocks.dtype) if needs_bias else None)


def _append_bias(rewriter: Rewriter, matmul: ir.Node, bias: ir.Value) -> ir.Value:
    product = matmul.outputs[0]
    add = rewriter.editor.node("Add", [None, bias], f"{matmul.name}_Add")
    matmul.append(add)
    total = add.outputs[0]
    if product.is_graph_output():
        total.name, product.name = product.name, total.name
        total.type, total.shape = product.type, product.shape
    product.replace_all_uses_with(total, replace_graph_outputs=True)
    add.replace_input_with(0, product)
    rewriter.shapes.infer(add)
    return total
