"""A block of attention, from the Transposes that split the heads to the one that joins them."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)

HEADS_FIRST, KEYS_LAST = (0, 2, 1, 3), (0, 2, 3, 1)


@dataclass(frozen=True)
class AttentionBlock:
    """Softmax(scale * Q K' + mask) V. Nothing else reads what lies inside."""

    nodes: list[ir.Node]
    """The last one joins the heads."""
    parts: list[ir.Value]
    """Q, K and V, each by batch, position, head and feature."""
    mask: ir.Value | None
    scale: float


def attention_at(softmax: ir.Node) -> AttentionBlock | None:
    mix = sole_consumer(softmax.outputs[0])
    merge = sole_consumer(mix.outputs[0]) if mix and is_op(mix, "MatMul") else None
    if mix is None or merge is None or mix.inputs[0] is not softmax.outputs[0]:
        return None
    if not is_transpose(merge, HEADS_FIRST) or attribute(softmax, "axis", -1) not in (-1, 3):
        return None
    scores, mask = required_input(softmax, 0), None
    nodes = [softmax, mix]
    if add := _only_for(scores, "Add"):
        scores, mask = required_input(add, 0), required_input(add, 1)
        nodes.append(add)
    scores, scale = unscaled(scores, nodes)
    product = _only_for(scores, "MatMul")
    if product is None:
        return None
    nodes.append(product)

    parts = []
    sides = (required_input(product, 0), required_input(product, 1), required_input(mix, 1))
    for index, order in enumerate((HEADS_FIRST, KEYS_LAST, HEADS_FIRST)):
        value, factor = unscaled(sides[index], nodes) if index < 2 else (sides[index], 1.0)
        split = _only_for(value, "Transpose")
        if split is None or not is_transpose(split, order):
            return None
        scale *= factor
        nodes.append(split)
        parts.append(required_input(split, 0))
    return AttentionBlock([*nodes, merge], parts, mask, scale) if 0 < scale < math.inf else None


def is_transpose(node: ir.Node, order: tuple[int, ...]) -> bool:
    return is_op(node, "Transpose") and tuple(attribute(node, "perm", ())) == order


def unscaled(value: ir.Value, nodes: list[ir.Node]) -> tuple[ir.Value, float]:
    """The value ahead of a Mul or Div by a number, which joins `nodes`, and the factor."""
    node = _only_for(value, "Mul", "Div")
    number = constant_of(node.inputs[1]) if node else None
    if node is None or number is None or number.size != 1 or number.ndim > 4 or not number.item():
        return value, 1.0
    nodes.append(node)
    return required_input(node, 0), number.item() if is_op(node, "Mul") else 1 / number.item()


def _only_for(value: ir.Value, *op_types: str) -> ir.Node | None:
    return made_by(value, *op_types) if sole_consumer(value) else None
