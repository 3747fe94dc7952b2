"""Keeps ONNX Runtime from quantizing a float node that lies between INT8 ones.

It does so on its own, per tensor and open to saturation, unless a node stands between the
DequantizeLinear and this one. Max of one input is the cheapest that it does not remove.
"""

from collections.abc import Iterable

import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import constant_of, input_at, is_op, required_input
from fusewright.optimizer.quantization.placement import CLAMPS, MOVING_OPS


def add_float_barriers(editor: Editor, float_nodes: Iterable[ir.Node]) -> None:
    for node in float_nodes:
        value = input_at(node, 0)
        if value is not None and _comes_from_dequantize(value) and _leads_to_quantize(node):
            copy = editor.insert_before(node, "Max", [value], f"{node.name}/stay_float")
            node.replace_input_with(0, copy)


def _comes_from_dequantize(value: ir.Value) -> bool:
    writer = value.producer()
    while writer is not None and is_op(writer, *MOVING_OPS):
        writer = required_input(writer, 0).producer()
    return is_op(writer, "DequantizeLinear")


def _leads_to_quantize(node: ir.Node) -> bool:
    return any(
        is_op(reader, "QuantizeLinear") or (_is_transparent(reader) and _leads_to_quantize(reader))
        for reader in node.outputs[0].consumers()
    )


def _is_transparent(node: ir.Node) -> bool:
    """Whether the runtime may move a QuantizeLinear across it, or fold it into the layer."""
    is_bias = is_op(node, "Add") and any(constant_of(value) is not None for value in node.inputs)
    return is_bias or is_op(node, *CLAMPS, *MOVING_OPS)
