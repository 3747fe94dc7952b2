"""Tells a flipped near-tie from a wrong answer.

Where two scores are equal but for rounding, a correct rewrite may change which one ArgMax picks.
So both models are cut at each such decision. What they compute for it becomes an output, to be
compared within tolerance, and both decide on the original's values, so that the rest must match.
"""

from collections.abc import Sequence

import onnx_ir as ir

from fusewright.optimizer.fusion.affine import FLOAT_TYPES
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import attribute, is_op, name_of, required_input

_DECIDING_OPS = (
    *("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Ceil", "Floor", "Round", "Sign"),
)

# A node's name, and the index of one of its inputs.
Decision = tuple[str, int]


def decisions_in(model: ir.Model) -> dict[Decision, ir.DataType]:
    """The computed floats on which the main graph takes a discrete decision."""
    return {
        (name_of(node), index): value.dtype
        for node in model.graph
        if is_op(node, *_DECIDING_OPS)
        or (is_op(node, "Cast") and attribute(node, "to") not in FLOAT_TYPES)
        for index, value in enumerate(node.inputs)
        if value is not None and value.producer() and value.dtype and value.dtype in FLOAT_TYPES
    }


def computed_name(decision: Decision) -> str:
    return f"input {decision[1]} of {decision[0]}"


def given_name(decision: Decision) -> str:
    return f"given {computed_name(decision)}"


def exposed(model: ir.Model, decisions: dict[Decision, ir.DataType]) -> ir.Model:
    """A copy that also returns the values that it decides on."""
    copy = model.clone()
    editor = Editor(copy)
    for decision, node in _nodes_of(copy, list(decisions)):
        probe = editor.insert_before(node, "Identity", [required_input(node, decision[1])], "probe")
        probe.name, probe.dtype = computed_name(decision), decisions[decision]
        copy.graph.outputs.append(probe)
    return copy


def cut(model: ir.Model, decisions: dict[Decision, ir.DataType]) -> ir.Model:
    """`exposed`, deciding on values that are fed to it."""
    copy = exposed(model, decisions)
    for decision, node in _nodes_of(copy, list(decisions)):
        given = ir.val(given_name(decision), decisions[decision])
        copy.graph.inputs.append(given)
        node.replace_input_with(decision[1], given)
    return copy


def _nodes_of(model: ir.Model, decisions: Sequence[Decision]) -> list[tuple[Decision, ir.Node]]:
    nodes = {node.name: node for node in model.graph}
    return [(decision, nodes[decision[0]]) for decision in decisions]
