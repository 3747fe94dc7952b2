"""A model of one native node, beside the same kernel with its epilogue run as separate passes."""

from typing import Any

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import attribute, constant_of, is_constant, required_input
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.catalogue import op_named
from fusewright.optimizer.native.definitions import output_types

# Names of values and of the nodes that write them.
FUSED = "fused"
SUMS = "sums"
UNFUSED = "unfused"
# The nodes that do the fused one's work between them have names that start with this.
APART = "apart"


def fused_outputs(node: ir.Node) -> dict[str, ir.Value]:
    """By the name of each output of the node in its bench, the value that it stands for."""
    return {f"{FUSED}{index or ''}": value for index, value in enumerate(node.outputs)}


def fed_inputs(node: ir.Node) -> dict[str, ir.Value]:
    """By the name of each input of the node's bench, the value that it stands for."""
    indices = (index for index, value in enumerate(node.inputs) if not is_constant(value))
    return {f"input{index}": required_input(node, index) for index in indices}


def bench_of(node: ir.Node, model: ir.Model) -> ir.Model:
    """It holds no definitions, so it runs the library's kernels or does not load."""
    fed = {name: ir.val(name, value.dtype) for name, value in fed_inputs(node).items()}
    graph = ir.Graph([*fed.values()], [], nodes=[], opset_imports=dict(model.opset_imports))
    bench = ir.Model(graph, ir_version=model.ir_version)
    editor = Editor(bench)
    inputs = [
        fed.get(f"input{index}") or editor.constant(np.asarray(constant_of(value)), "constant")
        for index, value in enumerate(node.inputs)
    ]
    attributes = {name: found.value for name, found in node.attributes.items()}
    outputs = list(map(ir.val, fused_outputs(node), output_types(node.op_type)))
    graph.append(
        ir.node(node.op_type, inputs, attributes, domain=ops.DOMAIN, outputs=outputs, name=FUSED)
    )
    graph.outputs.extend(outputs)
    op = op_named(node.op_type)
    if not op.has_epilogue:
        return bench

    scale_at = len(op.inputs)
    head, scaling, operands = inputs[:scale_at], inputs[scale_at:][:2], inputs[scale_at + 2 :]
    identity = [editor.constant(np.array([x], np.float32), "identity") for x in (1, 0)]
    sums = f"{op.name}Sums"
    if op.exact_sums:
        graph.outputs.append(_append(graph, sums, head, SUMS, attributes, ir.DataType.INT32))
    # Sums of a float input lack the scales that the kernel found for it.
    if op.exact_sums and head[0].dtype != ir.DataType.FLOAT:
        first = [_append(graph, sums, head, APART, attributes, ir.DataType.INT32), *scaling]
    else:
        bare = attributes | ops.step_attributes([])
        first = [_append(graph, op.name + ops.TO_FLOAT, [*head, *scaling], APART, bare), *identity]
    graph.outputs.append(_append_passes(graph, node, first, identity, operands))
    return bench


def _append_passes(
    graph: ir.Graph,
    node: ir.Node,
    inputs: list[ir.Value],
    identity: list[ir.Value],
    operands: list[ir.Value],
) -> ir.Value:
    """One pass for each step. The first also scales the sums, and the last also rounds."""
    passes = [[step] for step in ops.steps_of(node)] or [[]]
    for remaining, steps in zip(reversed(range(len(passes))), passes, strict=True):
        attributes = {"abi": attribute(node, "abi"), **ops.step_attributes(steps)}
        op_type = ops.ELEMENTWISE + ops.TO_FLOAT
        if not remaining and ops.output_type(node.op_type) == ir.DataType.UINT8:
            op_type = ops.ELEMENTWISE
            attributes["output_zero_point"] = attribute(node, "output_zero_point")
        if attributes["steps"] in ops.OPERAND_STEPS:
            inputs = [*inputs, *operands]
        name = f"{APART}{remaining}" if remaining else UNFUSED
        inputs = [_append(graph, op_type, inputs, name, attributes), *identity]
    return inputs[0]


def _append(
    graph: ir.Graph,
    op_type: str,
    inputs: list[ir.Value],
    name: str,
    attributes: dict[str, Any],
    dtype: ir.DataType | None = None,
) -> ir.Value:
    output = ir.val(name, dtype or ops.output_type(op_type))
    graph.append(
        ir.node(op_type, inputs, attributes, domain=ops.DOMAIN, outputs=[output], name=name)
    )
    return output
