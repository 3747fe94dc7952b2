"""Every native op. A node goes to the first that starts at it, so a new op is one line here."""

import onnx_ir as ir

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import NativeOp
from fusewright.optimizer.native.operators import (
    attention,
    block_matmul,
    byte_winograd,
    cached_attention,
    conv,
    dynamic_matmul,
    elementwise,
    layer_norm,
    matmul,
    pooling,
    quantize,
    recurrent,
    repeat_pixels,
    rms_norm,
)

OPS: list[NativeOp] = [
    conv.INT8,
    byte_winograd.OP,
    conv.FLOAT32,
    matmul.INT8,
    matmul.FLOAT32,
    dynamic_matmul.OP,
    *block_matmul.OPS,
    *recurrent.OPS,
    layer_norm.OP,
    rms_norm.OP,
    attention.OP,
    cached_attention.OP,
    *pooling.OPS,
    repeat_pixels.OP,
    quantize.OP,
    elementwise.OP,  # Last, since it starts at any node.
]


def find_op(op_type: str) -> NativeOp | None:
    return next((op for op in OPS if op.name == ops.base_name(op_type)), None)


def op_named(op_type: str) -> NativeOp:
    if (op := find_op(op_type)) is None:
        raise ValueError(f"{op_type} is not in the catalogue of native ops")
    return op


def computes_in_int8(model: ir.Model) -> bool:
    """False for a native model whose layers are all in float."""
    integer = {op.name for op in OPS if op.exact_sums} | {
        *ops.BLOCKWISE,
        *ops.RECURRENT,
        ops.BYTE_WINOGRAD_CONV,
    }
    return any(
        ops.base_op(node) in integer or node.op_type.endswith(("Linear", "Integer"))
        for node in model.graph.all_nodes()
    )
