"""The last step of a quantized model: lossless rewrites that suit ONNX Runtime's CPU kernels.

It follows quantization, since lowering and the other targets need the standard forms.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.engine import apply_rules
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Draft, RuleFailedError, contained_failures
from fusewright.optimizer.report import Fusion
from fusewright.optimizer.runtimes.session import RuntimeRefusalError


@dataclass
class Tuner:
    """One for a job. The first model that it gets is timed, and decides for all the others."""

    scratch: Path
    is_faster: Callable[[ir.Model, ir.Model], bool]
    given: Collection[str] | None = None
    """The ids of the rules to apply untimed, as a replay's plan lists them."""
    fusions: list[Fusion] = field(default_factory=list, init=False)
    """What fired in the first model, for the report and the plan."""
    _has_decided: bool = field(default=False, init=False)

    def tuned(self, model: ir.Model, for_lowering: bool = False) -> ir.Model:
        """The model itself if no rule fires, and otherwise a copy."""
        if not self._has_decided:
            first = self._decide(model)
            if not for_lowering:
                return first
        spared = catalogue.NEEDED_BY_LOWERING if for_lowering else ()
        return self._apply(model, {each.rule for each in self.fusions}.difference(spared))[0]

    def _decide(self, model: ir.Model) -> ir.Model:
        self._has_decided = True
        rule_ids = [rule.id for rule in catalogue.TUNING] if self.given is None else self.given
        # The model is complete without tuning, so a failure costs only that.
        with suppress(RuleFailedError, RuntimeRefusalError):
            with contained_failures():
                tuned, fusions = self._apply(model, rule_ids)
            if fusions and (self.given or not self.is_faster(model, tuned)):
                self.fusions = fusions
                return tuned
        return model

    def _apply(self, model: ir.Model, rule_ids: Collection[str]) -> tuple[ir.Model, list[Fusion]]:
        rules = [rule for rule in catalogue.TUNING if rule.id in rule_ids]
        if not rules:
            return model, []
        draft = Draft(model.clone())
        apply_rules(draft, Rewriter(draft.model, self.scratch), rules)
        fusions = [
            Fusion(rule=rule.id, description=rule.description, fired=sites)
            for rule in rules
            if (sites := draft.fired[rule.id])
        ]
        return draft.model if fusions else model, fusions
