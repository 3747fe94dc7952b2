"""What the releases of ONNX Runtime load, and run well. Each was tried, from 1.19 to 1.32."""

from collections.abc import Iterator

import onnx_ir as ir

from fusewright.optimizer.graph.query import (
    RUNTIME_DOMAIN,
    attribute,
    is_constant,
    is_op,
    made_by,
    standard_opset,
)
from fusewright.optimizer.process.runtime_versions import current_version

Release = tuple[int, int]

OLDEST: Release = (1, 18)
"""That delivered models are tested on."""
INT4_TENSORS: Release = (1, 19)
EIGHT_BIT_BLOCKS: Release = (1, 22)
FUSES_STORED_BYTES: Release = (1, 25)
"""Before it, int8 weights behind a DequantizeLinear are restored to float in every run."""

_READS_OPSET: dict[int, Release] = {22: (1, 21), 23: (1, 23), 24: (1, 24), 26: (1, 25), 27: (1, 32)}
_READS_IR_VERSION: dict[int, Release] = {11: (1, 23), 12: (1, 24), 14: (1, 32)}


def running_release() -> Release:
    major, minor = current_version().split(".")
    return int(major), int(minor)


def name_of_release(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def oldest_release(model: ir.Model) -> tuple[Release, str | None]:
    """That loads the model, and what in it sets that limit. An upload's own ops may set another."""
    return max([(OLDEST, None), *_needs(model)], key=lambda need: need[0])


def _needs(model: ir.Model) -> Iterator[tuple[Release, str | None]]:
    opset, version = standard_opset(model) or 0, model.ir_version
    yield from ((since, f"opset {opset}") for n, since in _READS_OPSET.items() if opset >= n)
    yield from ((s, f"IR version {version}") for n, s in _READS_IR_VERSION.items() if version >= n)
    for node in model.graph.all_nodes():
        is_blockwise = (node.domain, node.op_type) == (RUNTIME_DOMAIN, "MatMulNBits")
        if is_blockwise and attribute(node, "bits") == 8:
            yield EIGHT_BIT_BLOCKS, "MatMulNBits with 8-bit weights"
        if any(value and value.dtype == ir.DataType.INT4 for value in node.inputs):
            yield INT4_TENSORS, "INT4 weights"


def count_stored_bytes(model: ir.Model) -> int:
    """The MatMuls of a float input with int8 weights, which `FUSES_STORED_BYTES` is about."""

    def has_them(node: ir.Node) -> bool:
        restore = made_by(node.inputs[1], "DequantizeLinear")
        levels = restore.inputs[0] if restore else None
        is_stored = levels is not None and is_constant(levels) and levels.dtype == ir.DataType.INT8
        return is_stored and not made_by(node.inputs[0], "DequantizeLinear")

    return sum(has_them(node) for node in model.graph.all_nodes() if is_op(node, "MatMul", "Gemm"))
