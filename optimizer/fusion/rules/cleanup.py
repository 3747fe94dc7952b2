"""Nodes that do nothing, or that repeat another."""

import onnx_ir as ir

from optimizer.fusion.rewriter import Rewriter
from optimizer.fusion.rule import Rule
from optimizer.graph.query import name_of, required_input


def bypass(rewriter: Rewriter, node: ir.Node, source: ir.Value) -> bool:
    """Let the node's readers read `source`, unless that only trades one Identity for another."""
    if node.op_type == "Identity" and not rewriter.can_bypass(node.outputs[0], source):
        return False
    rewriter.replace(node.outputs[0], source)
    return True


def _lift_constant(rewriter: Rewriter, node: ir.Node) -> bool:
    result = node.outputs[0]
    if "sparse_value" in node.attributes or result.is_graph_output():
        return False
    tensor = ir.convenience.get_const_tensor(result)
    if tensor is None:
        return False
    rewriter.supersede(result, rewriter.constant(node, tensor, name_of(result)))
    return True


def _identity(rewriter: Rewriter, node: ir.Node) -> bool:
    return bypass(rewriter, node, required_input(node, 0))


RULES = (
    Rule("lift-constants", "Constant node made an initializer", ("Constant",), _lift_constant),
    Rule("identity", "Identity removed", ("Identity",), _identity),
)
