"""The last step of a quantized model: lossless rewrites that suit ONNX Runtime's CPU kernels.

It follows quantization, since lowering and the other targets need the standard forms.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.engine import apply_rules
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Draft, RuleFailedError, contained_failures
from fusewright.optimizer.report import Fusion
from fusewright.optimizer.runtimes.session import RuntimeRefusalError


@dataclass(frozen=True)
class Tuned:
    model: ir.Model
    fusions: list[Fusion]
    """Those that fired. Their rule ids are what a plan records."""


@dataclass
class Tuner:
    """One for a job. The first model that it gets is timed, and decides for all the others."""

    scratch: Path
    is_faster: Callable[[ir.Model, ir.Model], bool]
    rule_ids: Collection[str] | None = None
    """None until that is decided. A replay passes those of its plan."""

    def tuned(self, model: ir.Model, for_lowering: bool = False) -> Tuned:
        """The model itself if no rule fires, and otherwise a copy."""
        if self.rule_ids is None:
            first = self._unless_slower(model)
            self.rule_ids = [each.rule for each in first.fusions]
            if not for_lowering:
                return first
        spared = catalogue.NEEDED_BY_LOWERING if for_lowering else ()
        return self._apply(model, [each for each in self.rule_ids if each not in spared])

    def _unless_slower(self, model: ir.Model) -> Tuned:
        try:
            with contained_failures():
                tuned = self._apply(model, [rule.id for rule in catalogue.TUNING])
            if tuned.fusions and not self.is_faster(model, tuned.model):
                return tuned
        except (RuleFailedError, RuntimeRefusalError):
            pass  # The model is complete without it.
        return Tuned(model, [])

    def _apply(self, model: ir.Model, rule_ids: Collection[str]) -> Tuned:
        rules = [rule for rule in catalogue.TUNING if rule.id in rule_ids]
        op_types = {op_type for rule in rules for op_type in rule.op_types}
        if not any(node.op_type in op_types for node in model.graph.all_nodes()):
            return Tuned(model, [])
        draft = Draft(model.clone())
        apply_rules(draft, Rewriter(draft.model, self.scratch), rules)
        fusions = [
            Fusion(rule=rule.id, description=rule.description, fired=sites)
            for rule in rules
            if (sites := draft.fired[rule.id])
        ]
        return Tuned(draft.model if fusions else model, fusions)
