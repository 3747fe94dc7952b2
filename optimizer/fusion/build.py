"""Runs the catalogue over a model, without judging the result."""

from collections.abc import Collection, Sequence
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.engine import apply_rules
from fusewright.optimizer.fusion.normalize import drop_unused_domains
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Draft, Rule
from fusewright.optimizer.graph.opset import raise_opset


def build(original: ir.Model, enabled: Collection[str], scratch: Path) -> Draft:
    """A copy of the model with these rules applied."""

    def chosen(rules: Sequence[Rule]) -> list[Rule]:
        return [rule for rule in rules if rule.id in enabled]

    draft = Draft(original.clone())
    for whole_pass in catalogue.PASSES:
        if whole_pass.id in enabled:
            draft.fired[whole_pass.id] += whole_pass.apply(draft)

    rewriter = Rewriter(draft.model, scratch)
    apply_rules(draft, rewriter, chosen(catalogue.CLEANUP))
    patterns = (*catalogue.RAISING, *catalogue.PATTERNS)
    if waiting := apply_rules(draft, rewriter, chosen(patterns)):
        raise_opset(draft.model, max(rule.opset for rule in waiting))
        rewriter = Rewriter(draft.model, scratch)
        apply_rules(draft, rewriter, chosen((*catalogue.CLEANUP, *patterns)))
    apply_rules(draft, rewriter, chosen((*catalogue.CLEANUP, *catalogue.FOLDS)))
    rewriter.shapes.annotate()
    if catalogue.is_raised(draft):
        drop_unused_domains(draft.model)
    return draft
