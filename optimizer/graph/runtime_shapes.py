"""The shapes that ONNX Runtime's own ops return, for those that stay in a fused model.

ONNX infers nothing past them. Each of these keeps the leading axes of its first input.
"""

from collections.abc import Sequence

import onnx_ir as ir

from fusewright.optimizer.graph.query import RUNTIME_DOMAIN, attribute, input_at
from fusewright.optimizer.graph.shape_values import Dim, Dims

_WEIGHTS_SECOND = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")


def runtime_result(node: ir.Node, operands: Sequence[Dims | None]) -> tuple[Dim | None, ...] | None:
    """The sizes of the first output, with None for one that is unknown."""
    if node.domain != RUNTIME_DOMAIN or not operands or not (rows := operands[0]):
        return None
    width: Dim | None
    if node.op_type == "RotaryEmbedding":
        width = rows[-1]
    elif node.op_type == "MatMulNBits":
        width = attribute(node, "N")
    elif node.op_type in _WEIGHTS_SECOND and len(matrix := operands[1] or ()) == 2:
        width = matrix[1]
    elif node.op_type == "GroupQueryAttention":
        width = rows[-1] if input_at(node, 1) else _queries_within(node, rows[-1])
    elif node.op_type == "MultiHeadAttention" and len(rows) == 3 and input_at(node, 2):
        width = values[-1] if len(values := operands[2] or ()) == 3 else None
    else:
        return None
    return (*rows[:-1], width)


def _queries_within(node: ir.Node, width: Dim) -> int | None:
    """Of Q, K and V side by side."""
    heads, shared = attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    return width // (heads + 2 * shared) * heads if isinstance(width, int) else None
