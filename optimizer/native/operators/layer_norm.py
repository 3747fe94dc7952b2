"""LayerNorm: a LayerNormalization along the last axis, in float."""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    name_of,
    required_input,
)
from fusewright.optimizer.native.native_op import Context, Match, NativeOp


def _match(node: ir.Node, context: Context) -> Match | None:
    source, scale = required_input(node, 0), constant_of(node.inputs[1])
    if scale is None or scale.ndim != 1 or scale.size < 2 or scale.dtype != np.float32:
        return None
    bias = constant_of(node.inputs[2]) if input_at(node, 2) else np.zeros_like(scale)
    if bias is None or bias.shape != scale.shape or not np.isfinite([scale, bias]).all():
        return None
    last_axis = (-1,) if source.shape is None else (-1, len(source.shape) - 1)
    epsilon = attribute(node, "epsilon", 1e-5)
    if attribute(node, "axis", -1) not in last_axis or len(node.outputs) != 1 or epsilon <= 0:
        return None
    declare(source, ir.DataType.FLOAT)
    constants = [context.editor.constant(a, f"{name_of(node)}_constant") for a in (scale, bias)]
    return Match([node], [source, *constants], {"epsilon": epsilon}, to_float=True)


OP = NativeOp(
    "LayerNorm",
    # Only models that hold a LayerNormalization get this op, so their opset has it.
    "output = LayerNormalization <epsilon: float = @epsilon> (input, scale, bias)",
    lambda node: is_op(node, "LayerNormalization"),
    _match,
    inputs=("input", "scale", "bias"),
    is_row_wise=True,
    is_exact=False,
)
