"""A model of one native node, beside the same kernel with its epilogue run as separate passes."""

from typing import Any

import numpy as np
import onnx_ir as ir

from optimizer.graph.editor import Editor
from optimizer.graph.query import attribute, constant_of, required_input
from optimizer.native import ops

# Names of values and of the nodes that write them.
FUSED = "fused"
SUMS = "sums"
UNFUSED = "unfused"

_SUMS_OPS = {ops.CONV: "Int8ConvSums", ops.MATMUL: "Int8MatMulSums"}
_PASS_OP = "EpiloguePass"
_CONSTANT_INPUTS = (1, 2, 3)


def has_sums(node: ir.Node) -> bool:
    return ops.base_op(node) in _SUMS_OPS


def fed_inputs(node: ir.Node) -> dict[str, ir.Value]:
    """By the name of each input of the node's bench, the value that it stands for."""
    indices = (index for index in range(len(node.inputs)) if index not in _CONSTANT_INPUTS)
    return {f"input{index}": required_input(node, index) for index in indices}


def bench_of(node: ir.Node, model: ir.Model) -> ir.Model:
    """It holds no definitions, so it runs the library's kernels or does not load."""
    source_type = ir.DataType.FLOAT if node.op_type == ops.QUANTIZE else ir.DataType.UINT8
    source, *operands = (ir.val(name, source_type) for name in fed_inputs(node))
    graph = ir.Graph([source, *operands], [], nodes=[], opset_imports=dict(model.opset_imports))
    bench = ir.Model(graph, ir_version=model.ir_version)
    editor = Editor(bench)
    constants = [editor.constant(np.asarray(constant_of(v)), "constant") for v in node.inputs[1:4]]
    attributes = {name: found.value for name, found in node.attributes.items()}

    inputs = [source, *constants, *operands]
    graph.outputs.append(_append(graph, node.op_type, inputs, FUSED, attributes, _type_of(node)))
    if has_sums(node):
        op_type = _SUMS_OPS[ops.base_op(node)]
        sums = _append(graph, op_type, inputs[:2], SUMS, attributes, ir.DataType.INT32)
        graph.outputs.extend([sums, _append_passes(editor, node, [sums, *constants[1:]], operands)])
    return bench


def _append_passes(
    editor: Editor, node: ir.Node, first_inputs: list[ir.Value], operands: list[ir.Value]
) -> ir.Value:
    """One pass for each step. The first also scales the sums, and the last also rounds."""
    identity = [editor.constant(np.array([x], np.float32), "identity") for x in (1, 0)]
    passes = [[step] for step in ops.steps_of(node)] or [[]]
    inputs = first_inputs
    for remaining, steps in zip(reversed(range(len(passes))), passes, strict=True):
        attributes = {"abi": attribute(node, "abi"), **ops.step_attributes(steps)}
        op_type, dtype = _PASS_OP + ops.TO_FLOAT, ir.DataType.FLOAT
        if not remaining and _type_of(node) == ir.DataType.UINT8:
            op_type, dtype = _PASS_OP, ir.DataType.UINT8
            attributes["output_zero_point"] = attribute(node, "output_zero_point")
        if attributes["steps"] == "add":
            inputs = [*inputs, *operands]
        name = f"pass{remaining}" if remaining else UNFUSED
        result = _append(editor.model.graph, op_type, inputs, name, attributes, dtype)
        inputs = [result, *identity]
    return result


def _type_of(node: ir.Node) -> ir.DataType:
    return ir.DataType.FLOAT if node.op_type.endswith(ops.TO_FLOAT) else ir.DataType.UINT8


def _append(
    graph: ir.Graph,
    op_type: str,
    inputs: list[ir.Value],
    name: str,
    attributes: dict[str, Any],
    dtype: ir.DataType,
) -> ir.Value:
    output = ir.val(name, dtype)
    graph.append(
        ir.node(op_type, inputs, attributes, domain=ops.DOMAIN, outputs=[output], name=name)
    )
    return output
