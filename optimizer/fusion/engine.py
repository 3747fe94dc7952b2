"""Applies rules until none fires.

A sweep visits the nodes in order and infers each one's shapes just before its rules are tried, so
what one rewrite reveals serves the next node in the same sweep. Few sweeps are needed, however
large the graph, and the time is linear in its size.
"""

from collections.abc import Sequence
from functools import cache

import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import OldOpsetError, Rewriter
from fusewright.optimizer.fusion.rule import Draft, Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import name_of, subgraphs_of

_MAX_SWEEPS = 12


def qualified_type(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def apply_rules(draft: Draft, rewriter: Rewriter, rules: Sequence[Rule]) -> list[Rule]:
    """Rewrite the draft in place, and return the rules that wait for a newer opset."""
    waiting: dict[str, Rule] = {}

    @cache
    def rules_at(op_type: str, is_standard: bool) -> list[Rule]:
        return [r for r in rules if op_type in r.op_types or (is_standard and not r.op_types)]

    def fires(rule: Rule, node: ir.Node) -> bool:
        name = name_of(node)
        draft.declined[rule.id].pop(name, None)
        try:
            fired = rule.rewrite(rewriter, node)
        except DeclinedError as reason:
            draft.declined[rule.id][name] = str(reason)
            if isinstance(reason, OldOpsetError):
                waiting[rule.id] = rule
            return False
        if fired:
            draft.fired[rule.id].append(name)
        return fired

    def sweep(graph: ir.Graph) -> bool:
        changed = False
        for node in graph:
            for body in subgraphs_of(node):
                changed |= sweep(body)
            rewriter.shapes.infer(node)
            fitting = rules_at(qualified_type(node), not node.domain)
            changed |= any(fires(rule, node) for rule in fitting)
        return changed

    for _ in range(_MAX_SWEEPS if rules else 0):
        rewriter.seen.clear()
        if not sweep(draft.model.graph):
            break
    rewriter.drop_unused_constants()
    return list(waiting.values())
