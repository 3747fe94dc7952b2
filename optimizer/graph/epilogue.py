"""The nodes after a layer that one kernel may apply before it stores its result.

`links_after` is the one walk along them. Its callers differ in how much of it they take: a group
has a fixed order, which every runtime fuses, while our own kernels take links in any order.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from fusewright.optimizer.graph.query import attribute, is_constant, is_op

Node = TypeVar("Node")

SINGLE_OP_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "HardSwish")
BIAS = "Bias"
"""The name of an Add with a constant."""
ANY_ADD = (BIAS, "Add")
_GATED = {"Sigmoid+Mul": "SiLU", "HardSigmoid+Mul": "HardSwish"}


@dataclass(frozen=True)
class FusedGroup:
    anchor: ir.Node
    epilogue: tuple[ir.Node, ...]
    """A bias Add, a residual Add and an activation, each optional, in that order.

    An Add may broadcast. SiLU is two nodes, Sigmoid and Mul, and so may HardSwish be.
    """
    parts: tuple[str, ...]
    """What the epilogue does: Bias, Add, or the name of the activation."""

    @property
    def label(self) -> str:
        return "+".join([self.anchor.op_type, *self.parts]).replace(BIAS, "Add")

    @property
    def output(self) -> ir.Value:
        return (self.anchor, *self.epilogue)[-1].outputs[0]


def readers_of(node: ir.Node) -> list[ir.Node]:
    """One for each use of its first output. Empty if an output or a subgraph needs that too."""
    if not node.outputs or node.outputs[0].is_graph_output():
        return []
    readers = [use.node for use in node.outputs[0].uses()]
    return readers if all(reader.graph is node.graph for reader in readers) else []


def links_after(node: Node, readers: Callable[[Node], Sequence[Node]]) -> Iterator[list[Node]]:
    """A link is the sole reader of a result x, or the nodes of `f(x)` and then one that reads both.

    The second is how SiLU and HardSwish are often spelled. No other node needs what lies between.
    """
    while link := _link_after(node, readers):
        yield link
        node = link[-1]


def _link_after(node: Node, readers: Callable[[Node], Sequence[Node]]) -> list[Node]:
    found = list(readers(node))
    if len(found) != 2:
        return found if len(found) == 1 else []
    for first, last in (found, found[::-1]):
        branch = [first]
        while branch[-1] is not last and len(following := readers(branch[-1])) == 1:
            branch += following
        if first is not last and branch[-1] is last:
            return branch
    return []


def link_name(op_types: Sequence[str], has_constant: bool) -> str:
    name = "+".join(op_types)
    return BIAS if name == "Add" and has_constant else _GATED.get(name, name)


def name_of_nodes(link: Sequence[ir.Node]) -> str:
    """Empty for nodes that only look like a fixed activation."""
    first = link[0]
    if not all(is_op(node, node.op_type) for node in link):
        return ""
    if is_op(first, "Clip") and not all(v is None or is_constant(v) for v in first.inputs[1:]):
        return ""
    if is_op(first, "HardSigmoid") and len(link) > 1:
        slope, offset = attribute(first, "alpha", 0.2), attribute(first, "beta", 0.5)
        if abs(slope - 1 / 6) >= 1e-6 or offset != 0.5:
            return ""
    return link_name([node.op_type for node in link], any(map(is_constant, first.inputs)))


def in_order(
    links: Iterator[list[Node]],
    order: Sequence[Collection[str]],
    name_of: Callable[[list[Node]], str],
) -> Iterator[tuple[str, list[Node]]]:
    """The first links, with their names, while each finds a later place in `order`."""
    places = iter(order)
    for link in links:
        name = name_of(link)
        if not any(name in place for place in places):
            return
        yield name, link


def group_order(op_type: str) -> list[Collection[str]]:
    """A MatMul has no input for its bias."""
    order: list[Collection[str]] = [ANY_ADD, (*SINGLE_OP_ACTIVATIONS, *_GATED.values())]
    return [(BIAS,), *order] if op_type == "MatMul" else order


def group_at(anchor: ir.Node, taken: Collection[ir.Node] = ()) -> FusedGroup:
    def name_of(link: list[ir.Node]) -> str:
        return "" if link[0] in taken else name_of_nodes(link)

    nodes: list[ir.Node] = []
    parts: list[str] = []
    order = group_order(anchor.op_type)
    for name, link in in_order(links_after(anchor, readers_of), order, name_of):
        # A layer has one bias. Any further constant takes the place of the residual.
        is_residual = name == BIAS and (bool(parts) or not is_op(anchor, "MatMul"))
        parts.append("Add" if is_residual else name)
        nodes += link
    return FusedGroup(anchor, tuple(nodes), tuple(parts))
