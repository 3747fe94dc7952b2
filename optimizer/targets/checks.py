"""Checks that several targets share. They read only the graph, never the plan that made it."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.qdq import level_type
from fusewright.optimizer.graph.query import (
    RUNTIME_DOMAIN,
    constant_of,
    input_at,
    is_constant,
    is_op,
    made_by,
    sole_consumer,
)

Check = Callable[[ir.Node], str | None]
"""What is wrong with a node, in a phrase that has the node as its subject."""

PRODUCTS = ("Conv", "Gemm", "MatMul")
INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")


def dequantizer(node: ir.Node, index: int) -> ir.Node | None:
    return made_by(input_at(node, index), "DequantizeLinear")


def has_int8_operands(node: ir.Node | None) -> bool:
    """Both its input and its weights are dequantized."""
    return (
        node is not None
        and is_op(node, *PRODUCTS)
        and dequantizer(node, 0) is not None
        and (weights := dequantizer(node, 1)) is not None
        and is_constant(weights.inputs[0])
    )


def has_zero_point(node: ir.Node) -> bool:
    """One that is not constant may be anything."""
    given = input_at(node, 2)
    array = constant_of(given)
    return given is not None and (array is None or bool(array.astype(np.float32).any()))


def activations_are(dtype: ir.DataType) -> Check:
    def check(node: ir.Node) -> str | None:
        is_activation = is_op(node, "QuantizeLinear") and not is_constant(node.inputs[0])
        if is_activation and level_type(node) != dtype:
            return f"quantizes an activation to another type than {dtype.name.lower()}"
        return None

    return check


def weights_within(limit: int) -> Check:
    """Symmetric int8, where they meet a quantized input."""

    def check(node: ir.Node) -> str | None:
        restored = dequantizer(node, 1) if has_int8_operands(node) else None
        if restored is None and not is_op(node, "MatMulInteger"):
            return None
        levels = constant_of(restored.inputs[0] if restored else node.inputs[1])
        if levels is None:
            return None
        if levels.dtype != np.int8 or (restored and has_zero_point(restored)):
            return "has weights that are not symmetric int8"
        if max(int(levels.max(initial=0)), -int(levels.min(initial=0))) > limit:
            return f"has weights beyond ±{limit}, whose sums can saturate"
        return None

    return check


def integer_biases(node: ir.Node) -> str | None:
    if has_int8_operands(node) and input_at(node, 2) is not None:
        bias = dequantizer(node, 2)
        if bias is None or level_type(bias) != ir.DataType.INT32:
            return "has a bias that is not int32, and so would run in float"
    return None


def float_biases(node: ir.Node) -> str | None:
    is_bias = is_op(node, "DequantizeLinear") and level_type(node) == ir.DataType.INT32
    return "dequantizes an int32 bias" if is_bias else None


def no_integer_ops(node: ir.Node) -> str | None:
    is_integer = is_op(node, "DynamicQuantizeLinear", *INTEGER_PRODUCTS)
    if is_integer or node.op_type.startswith("QLinear"):
        return f"is a {node.op_type}, where only Q/DQ pairs will do"
    return None


def no_runtime_ops(node: ir.Node) -> str | None:
    is_foreign = node.domain == RUNTIME_DOMAIN
    return f"is a {node.op_type}, which is an op of ONNX Runtime" if is_foreign else None


def residuals_fuse(node: ir.Node) -> str | None:
    """One kernel computes Conv + Add where the Conv's result is float and the skip is not."""
    if not is_op(node, "Add"):
        return None
    for branch, skip in (node.inputs, node.inputs[::-1]):
        restored = made_by(branch, "DequantizeLinear")
        rounded = made_by(restored.inputs[0], "QuantizeLinear") if restored else None
        if rounded and _is_private_conv(rounded.inputs[0]) and made_by(skip, "DequantizeLinear"):
            return "adds a Conv's result only after quantizing it"
        # A float layer on the other side takes the Add into its own kernel.
        is_taken = made_by(skip, "DequantizeLinear", "ConvTranspose", "Add", *PRODUCTS)
        if _is_private_conv(branch) and not is_taken and not is_constant(skip):
            return "adds a skip connection that is not quantized to an INT8 Conv"
    return None


def _is_private_conv(value: ir.Value | None) -> bool:
    """Whether it is an INT8 Conv's result that one node alone reads, quantized or not."""
    if value is None or not has_int8_operands(made_by(value, "Conv")):
        return False
    reader = sole_consumer(value)
    if reader is not None and is_op(reader, "QuantizeLinear"):
        restored = sole_consumer(reader.outputs[0])
        return restored is not None and sole_consumer(restored.outputs[0]) is not None
    return reader is not None
