"""Guards the runtime's own attention fusion, which matches only a few exact spellings."""

from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from optimizer.graph.query import is_op
from optimizer.measure.session import Feed, RuntimeRefusalError, Session


class AttentionGuard:
    def __init__(self, original: ir.Model, path: Path, feed: Feed, scratch: Path) -> None:
        self._attends = any(
            is_op(node, "Softmax") and any(is_op(reader, "MatMul") for reader in node.successors())
            for node in original.graph
        )
        self._path = path
        self._feed = feed
        self._scratch = scratch

    def loss_in(self, path: Path) -> str | None:
        """What the saved model loses against the original, if anything."""
        if not self._attends or not self._in_original:
            return None
        lost = self._in_original - self._fused_blocks(path)
        return f"the runtime would no longer fuse {lost} attention blocks" if lost > 0 else None

    @cached_property
    def _in_original(self) -> int:
        return self._fused_blocks(self._path)

    def _fused_blocks(self, path: Path) -> int:
        try:
            session = Session(path, profile_in=self._scratch)
            session.run(self._feed)
        except RuntimeRefusalError:
            return 0
        return sum("Attention" in call.op_type for call in session.kernel_calls())
