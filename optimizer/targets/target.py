"""What a target consists of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from fusewright.optimizer import options
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.quantization.rules import Rules
from fusewright.optimizer.runtimes.runtime import Runtime
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.stand_in import StandIn
from fusewright.optimizer.targets.checks import Check

Originals = Mapping[str, tuple[ir.Model, Sequence[Feed]]]
"""By the name of each delivered file: its original, and calls that span its shapes.

The first is the one to tune for.
"""


@dataclass(frozen=True)
class Violation:
    node: str
    problem: str

    def __str__(self) -> str:
        return f"node '{self.node}' {self.problem}"


@dataclass(frozen=True)
class Target:
    name: options.Target
    rules: Rules
    """How a plan is written."""
    conventions: Sequence[Check]
    """What makes the nodes that we write right and fast there. An upload's own may differ."""
    find_runtime: Callable[[], Runtime | None]
    """None where this machine cannot run the target."""
    needs: str
    """What such a machine lacks."""
    requirements: Sequence[Check] = ()
    """What the target cannot load a model without."""
    scripts: Mapping[str, Callable[[Originals], str]] = field(default_factory=dict)
    """Further artifacts, by name."""
    find_obstacle: Callable[[], str] = str
    """Why `find_runtime` finds none, and the fix, where `needs` does not say it all."""
    builds_engines: bool = False
    """It compiles a model for a range of shapes, and needs each tensor's shape declared."""

    @property
    def stand_in(self) -> StandIn:
        return StandIn(self.name, as_written=self.rules.fuses_epilogues)

    def obstacles(self, model: ir.Model) -> list[Violation]:
        """What keeps the target from loading the model."""
        return _violations(model, self.requirements)

    def violations(self, model: ir.Model, origin: ir.Model) -> list[Violation]:
        """`origin` is what the model was made from. Its own breaches of convention are excused."""
        inherited = {each.node for each in _violations(origin, self.conventions)}
        ours = [v for v in _violations(model, self.conventions) if v.node not in inherited]
        return self.obstacles(model) + ours


def _violations(model: ir.Model, checks: Sequence[Check]) -> list[Violation]:
    found = ((node, check(node)) for node in model.graph.all_nodes() for check in checks)
    return [Violation(name_of(node) or node.op_type, problem) for node, problem in found if problem]
