"""The runtime fuses whole attention blocks, but only in a few exact spellings and opsets."""

from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.graph.query import is_op, standard_opset
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session

_FUSED_BELOW_OPSET = 13


def may_be_fused(model: ir.Model) -> bool:
    """Whether a Softmax of such an opset weighs a MatMul, perhaps past a Dropout or an Identity."""
    return (standard_opset(model) or 0) < _FUSED_BELOW_OPSET and any(
        is_op(later, "MatMul")
        for node in model.graph
        if is_op(node, "Softmax")
        for reader in node.successors()
        for later in (reader, *reader.successors())
    )


def fused_attention_blocks(path: Path, feed: Feed, scratch: Path) -> int:
    """How many attention kernels the runtime's profile shows under default options."""
    try:
        session = Session(path, profile_in=scratch)
        session.run(feed)
    except RuntimeRefusalError:
        return 0
    return sum("Attention" in call.op_type for call in session.kernel_calls())
