"""What a reader of the graph hands to lowering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir


@dataclass(frozen=True)
class Match:
    """Nodes that one native node can replace. Its output is that of the last."""

    op_type: str
    nodes: Sequence[ir.Node]
    inputs: Sequence[ir.Value]
    attributes: dict[str, Any]
    label: str = ""
    """What it stands for, if that is more than the first node's op."""
