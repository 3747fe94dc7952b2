"""One view of the layers that can absorb a scale and a shift for each channel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.fusion.affine import FLOAT_TYPES, Doubles, doubles_of, rounded
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import DeclinedError
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    graph_of,
    has_outputs_first,
    input_at,
    is_constant,
    is_op,
    required_input,
    sole_consumer,
)

LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class Parameters:
    """A layer's next weight and bias, in the model's type. None leaves one as it is."""

    weight: NDArray[Any] | None
    bias: NDArray[Any] | None


@dataclass(frozen=True)
class Layer:
    """A layer with constant float weights. A MatMul's bias is the Add that follows it."""

    node: ir.Node
    bias_add: ir.Node | None
    weight: NDArray[Any]
    rank: int | None
    """Of the input and of the output."""

    @property
    def output(self) -> ir.Value:
        return (self.bias_add or self.node).outputs[0]

    @property
    def channel_axis(self) -> int:
        """Counted from the end, as broadcasting does."""
        return 1 - self.weight.ndim

    @property
    def channels(self) -> int:
        if is_op(self.node, "ConvTranspose"):
            return int(self.weight.shape[1] * self._groups)
        return int(self.weight.shape[0 if has_outputs_first(self.node) else 1])

    @property
    def input_channels(self) -> int:
        return int(self.weight.shape[1 if has_outputs_first(self.node) else 0] * self._groups)

    @property
    def bias(self) -> Doubles:
        value = input_at(*self._bias_slot)
        if value is None:
            return np.zeros(self.channels)
        return doubles_of(value) * float(attribute(self.node, "beta", 1.0))

    def followed_by(self, scale: Doubles, shift: Doubles) -> Parameters:
        """The parameters that compute `layer(x) * scale + shift`."""
        blocks: NDArray[Any]
        if is_op(self.node, "ConvTranspose"):  # Its weight is [in, out / groups, ...].
            blocks = self.weight.reshape(self._groups, -1, self.weight.shape[1], self._taps)
            factor = scale.reshape(self._groups, 1, -1, 1)
        elif has_outputs_first(self.node):
            blocks, factor = self.weight.reshape(self.channels, -1), scale[:, None]
        else:
            blocks, factor = self.weight, scale
        return self._parameters(blocks, factor, self.bias * scale + shift)

    def preceded_by(self, scale: Doubles, shift: Doubles) -> Parameters:
        """The parameters that compute `layer(x * scale + shift)`, where nothing is padded."""
        if has_outputs_first(self.node):
            blocks = self.weight.reshape(self._groups, -1, self.weight.shape[1], self._taps)
            factor = scale.reshape(self._groups, 1, -1, 1)
            offset = np.einsum("goit,gi->go", blocks, shift.reshape(self._groups, -1)).ravel()
        else:
            blocks, factor, offset = self.weight, scale[:, None], shift @ self.weight
        bias = self.bias + offset * attribute(self.node, "alpha", 1.0)
        return self._parameters(blocks, factor, bias)

    def update(self, rewriter: Rewriter, parameters: Parameters) -> ir.Value:
        """Give the layer constants of its own, as others may share these. Returns its output."""
        node = self.node
        if parameters.weight is not None:
            weight = rewriter.constant(node, parameters.weight, f"{node.name}_weight")
            rewriter.set_input(node, 1, weight)
        if parameters.bias is None:
            return self.output
        bias = rewriter.constant(node, parameters.bias, f"{node.name}_bias")
        if is_op(node, "MatMul") and self.bias_add is None:
            return _append_bias(rewriter, node, bias)
        rewriter.set_input(*self._bias_slot, bias)
        node.attributes.pop("beta", None)
        return self.output

    def _parameters(self, blocks: NDArray[Any], factor: Doubles, bias: Doubles) -> Parameters:
        dtype, weight = self.weight.dtype, None
        with np.errstate(all="ignore"):
            if (factor != 1).any():
                weight = rounded(blocks * factor, dtype).reshape(self.weight.shape)
        needs_bias = bias.any() or input_at(*self._bias_slot) is not None
        return Parameters(weight, rounded(bias, dtype) if needs_bias else None)

    @property
    def _groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def _taps(self) -> int:
        return int(np.prod(self.weight.shape[2:]))

    @property
    def _bias_slot(self) -> tuple[ir.Node, int]:
        if self.bias_add is None:
            return self.node, 2
        return self.bias_add, 0 if is_constant(self.bias_add.inputs[0]) else 1


def layer_at(rewriter: Rewriter, node: ir.Node, bias_add: ir.Node | None) -> Layer:
    operand = required_input(node, 1)
    if is_op(operand.producer(), "DequantizeLinear"):
        raise DeclinedError(f"the weights of '{node.name}' are quantized")
    weight, bias = constant_of(operand), input_at(node, 2)
    if weight is None or (bias is not None and not is_constant(bias)):
        raise DeclinedError(f"the weights or the bias of '{node.name}' are not constant")
    if operand.dtype not in FLOAT_TYPES or weight.size == 0:
        raise DeclinedError(f"'{node.name}' has no float weights")
    if not is_op(node, "MatMul"):
        return Layer(node, None, weight, weight.ndim)
    if weight.ndim != 2:
        raise DeclinedError(f"the weights of '{node.name}' are not a matrix")
    return Layer(node, bias_add, weight, rewriter.shapes.rank(node.inputs[0]))


def layer_before(rewriter: Rewriter, value: ir.Value) -> Layer | None:
    """The layer that produces the value, to be changed on behalf of the value's one reader."""
    node, bias_add = value.producer(), None
    if node is not None and is_op(node, "Add"):
        node, bias_add = matmul_biased_by(node), node
    if node is None or not is_op(node, *LAYER_OPS):
        return None
    if is_op(node, "MatMul") and not is_weighted(node):
        return None
    if sole_consumer(value) is None:
        raise DeclinedError(f"the result of '{node.name}' is also needed as it is")
    return layer_at(rewriter, node, bias_add)


def is_weighted(matmul: ir.Node) -> bool:
    """Whether its right side is a weight, and no activation as in attention."""
    operand = required_input(matmul, 1)
    return is_constant(operand) or is_op(operand.producer(), "DequantizeLinear")


def bias_add_of(node: ir.Node) -> ir.Node | None:
    """The Add of one constant for each column, where only that reads a MatMul with weights."""
    if not is_op(node, "MatMul") or not is_constant(node.inputs[1]):
        return None
    add = sole_consumer(node.outputs[0])
    if add is None or not is_op(add, "Add"):
        return None
    bias = next((value for value in add.inputs if value is not None and is_constant(value)), None)
    weight_shape = required_input(node, 1).shape
    if bias is None or bias.shape is None or weight_shape is None or len(weight_shape) != 2:
        return None
    return add if tuple(bias.shape) == (weight_shape[1],) else None


def matmul_biased_by(node: ir.Node) -> ir.Node | None:
    """The MatMul whose `bias_add_of` is the node."""
    return next((before for before in node.predecessors() if bias_add_of(before) is node), None)


def _append_bias(rewriter: Rewriter, matmul: ir.Node, bias: ir.Value) -> ir.Value:
    product = matmul.outputs[0]
    add = rewriter.editor.node("Add", [None, bias], f"{matmul.name}_Add")
    graph_of(matmul).insert_after(matmul, add)
    total = add.outputs[0]
    if product.is_graph_output():
        total.name, product.name = product.name, total.name
        total.type, total.shape = product.type, product.shape
    product.replace_all_uses_with(total, replace_graph_outputs=True)
    add.replace_input_with(0, product)
    rewriter.shapes.infer(add)
    return total
