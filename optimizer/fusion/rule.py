"""What a rule is, and the record of what the rules did."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import onnx_ir as ir

if TYPE_CHECKING:
    from fusewright.optimizer.fusion.rewriter import Rewriter


class RuleFailedError(Exception):
    """A rule raised something unforeseen, and may have left the model half edited."""


@contextmanager
def contained_failures() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise RuleFailedError(f"it failed with {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Rule:
    """A rewrite around one node."""

    id: str
    description: str
    op_types: tuple[str, ...]
    """The ops to try it at, after their domain if they have one; all standard ops if empty."""
    rewrite: "Callable[[Rewriter, ir.Node], bool]"
    """Says whether it fired, or raises DeclinedError."""
    opset: int = 0
    """The oldest opset with the op that it writes. Such a rule calls `Rewriter.require_opset`."""


@dataclass
class Draft:
    """A model under way, with what has been done to it, by rule id."""

    model: ir.Model
    fired: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    declined: defaultdict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """The reason, by node name."""
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Pass:
    """A rewrite of the model as a whole."""

    id: str
    description: str
    apply: Callable[[Draft], list[str]]
    """Returns the names of what it changed."""
