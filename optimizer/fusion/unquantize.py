"""Raises the quantized ops of a fused model for the quantizer."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.build import build
from fusewright.optimizer.fusion.check import is_quantized
from fusewright.optimizer.fusion.engine import apply_rules, qualified_type
from fusewright.optimizer.fusion.normalize import drop_unused_domains
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Draft, Rule, RuleFailedError, contained_failures
from fusewright.optimizer.fusion.rules import fold_backward, operands, quantized_ops
from fusewright.optimizer.fusion.rules.slow_integers import INTO_FLOAT, STORED_AGAIN, was_raised
from fusewright.optimizer.graph.opset import MIN_OPSET
from fusewright.optimizer.graph.query import attribute, constant_shape, standard_opset
from fusewright.optimizer.process.resources import available_memory_bytes

# A search holds several copies of the float weights.
_MAX_SHARE_OF_MEMORY = 0.125
_FLOAT_BITS = 32
_RAISING = [rule.id for rule in (*catalogue.CLEANUP, *catalogue.RAISING)]
_RULES = (*quantized_ops.RULES, *INTO_FLOAT)
# Float weights can take the bias and the BatchNorm after them.
_FOLDS = (*catalogue.CLEANUP, *fold_backward.RULES, *operands.RULES)


def unquantized(model: ir.Model, scratch: Path, is_wanted: Callable[[ir.Node], bool]) -> ir.Model:
    """A copy in which quantized ops have our forms, and the slow ones are in float if wanted."""
    if (standard_opset(model) or 0) >= MIN_OPSET:
        # After a failure, its layers are reported as quantized in the upload.
        with suppress(RuleFailedError), contained_failures():
            has_fused_ops = is_quantized(model) and _nodes_for(model, catalogue.RAISING)
            raised = build(model, _RAISING, scratch).model if has_fused_ops else model.clone()
            if _nodes_for(raised, _RULES):
                _raise_quantized_ops(raised, scratch, is_wanted)
            return raised
    return model.clone()


def _raise_quantized_ops(
    model: ir.Model, scratch: Path, is_wanted: Callable[[ir.Node], bool]
) -> None:
    wanted = set(filter(is_wanted, _nodes_for(model, INTO_FLOAT)))
    if sum(map(_bytes_in_float, wanted)) > _MAX_SHARE_OF_MEMORY * available_memory_bytes():
        wanted = set()

    def where_wanted(rule: Rule) -> Rule:
        return replace(rule, rewrite=lambda r, node: node in wanted and rule.rewrite(r, node))

    draft, rewriter = Draft(model), Rewriter(model, scratch)
    apply_rules(draft, rewriter, [*quantized_ops.RULES, *map(where_wanted, INTO_FLOAT)])
    if any(draft.fired.values()):
        apply_rules(draft, rewriter, _FOLDS)
        rewriter.shapes.annotate()
        drop_unused_domains(model)


def stored_as_uploaded(
    model: ir.Model, scratch: Path, rules: Sequence[Rule] = STORED_AGAIN
) -> ir.Model:
    """The candidate without the float weights that `unquantized` made and its plan left."""
    if not any(map(was_raised, model.graph.all_nodes())):
        return model
    copy = model.clone()
    apply_rules(Draft(copy), Rewriter(copy, scratch), rules)
    return copy


def _nodes_for(model: ir.Model, rules: Sequence[Rule]) -> list[ir.Node]:
    op_types = {op_type for rule in rules for op_type in rule.op_types}
    return [node for node in model.graph.all_nodes() if qualified_type(node) in op_types]


def weight_bits(node: ir.Node) -> int:
    """Of a quantized layer."""
    return int(attribute(node, "bits", 4)) if node.op_type == "MatMulNBits" else 8


def _bytes_in_float(node: ir.Node) -> int:
    return math.prod(constant_shape(node.inputs[1]) or ()) * _FLOAT_BITS // weight_bits(node)
