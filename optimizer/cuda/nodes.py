"""Reads a lowered model's nodes as layers for the CUDA kernel."""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.cuda.layer import Call, Int8Layer, Step
from fusewright.optimizer.graph.query import attribute, constant_of, input_at, name_of
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.catalogue import op_named
from fusewright.optimizer.native.operators import conv, matmul
from fusewright.optimizer.runtimes.session import Outputs

_OPERAND = 4


def kernel_nodes(model: ir.Model) -> list[ir.Node]:
    covered = (conv.INT8.name, matmul.INT8.name)
    return [node for node in ops.native_nodes(model) if ops.base_op(node) in covered]


def layer_of(node: ir.Node) -> Int8Layer:
    weights, scale, bias = (np.array(constant_of(value)) for value in node.inputs[1:_OPERAND])
    return Int8Layer(
        weights=weights.T if attribute(node, "transposed") == 0 else weights,
        scale=scale,
        bias=bias,
        steps=tuple(Step(step.kind, step.arguments) for step in ops.steps_of(node)),
        input_zero_point=attribute(node, "input_zero_point"),
        output_zero_point=attribute(node, "output_zero_point"),
        strides=tuple(attribute(node, "strides", Int8Layer.strides)),
        dilations=tuple(attribute(node, "dilations", Int8Layer.dilations)),
        pads=tuple(attribute(node, "pads", Int8Layer.pads)),
        groups=attribute(node, "group", Int8Layer.groups),
    )


def call_of(node: ir.Node, trace: Outputs) -> Call:
    """With the same references as verify the CPU's kernels: NumPy's sums, and the definition."""
    exact_sums, source = op_named(node.op_type).exact_sums, node.inputs[0]
    assert exact_sums and source is not None
    levels, operand = trace[name_of(source)], None
    if (value := input_at(node, _OPERAND)) is not None:
        constant = constant_of(value)
        operand = trace[name_of(value)] if constant is None else np.array(constant)
    sums = exact_sums(node, levels).astype(np.int32)
    return Call(levels, operand, sums, trace[name_of(node.outputs[0])])
