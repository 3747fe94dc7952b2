"""Attention: from the Transposes that split the heads to the one that joins them, in float."""

import math

import onnx_ir as ir

from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import Body, Context, Match, NativeOp, Usage

_HEADS_FIRST, _KEYS_LAST = (0, 2, 1, 3), (0, 2, 3, 1)


def _body(usage: Usage) -> Body:
    has_mask = usage.input_count > 3
    text = f"""
        asking = Transpose <perm = [0, 2, 1, 3]> (queries)
        answering = Transpose <perm = [0, 2, 3, 1]> (keys)
        offered = Transpose <perm = [0, 2, 1, 3]> (values)
        products = MatMul (asking, answering)
        factor = Constant <value_float: float = @scale> ()
        scores = Mul (products, factor)
        masked = {"Add (scores, mask)" if has_mask else "Identity (scores)"}
        shares = Softmax <axis = -1> (masked)
        mixed = MatMul (shares, offered)
        output = Transpose <perm = [0, 2, 1, 3]> (mixed)
    """
    return Body(text, "masked" if has_mask else "")


def _match(softmax: ir.Node, context: Context) -> Match | None:
    """Softmax(scale * Q K' + mask) V, where each of Q, K and V is transposed into heads."""
    mix = sole_consumer(softmax.outputs[0])
    merge = sole_consumer(mix.outputs[0]) if mix and is_op(mix, "MatMul") else None
    if mix is None or merge is None or mix.inputs[0] is not softmax.outputs[0]:
        return None
    if not _is_transpose(merge, _HEADS_FIRST) or attribute(softmax, "axis", -1) not in (-1, 3):
        return None
    scores, mask = required_input(softmax, 0), []
    nodes = [softmax, mix]
    if add := _only_for(scores, "Add"):
        scores, mask = required_input(add, 0), [required_input(add, 1)]
        nodes.append(add)
    scores, scale = _unscaled(scores, nodes)
    product = _only_for(scores, "MatMul")
    if product is None:
        return None
    nodes.append(product)

    inputs = []
    parts = (required_input(product, 0), required_input(product, 1), required_input(mix, 1))
    for index, order in enumerate((_HEADS_FIRST, _KEYS_LAST, _HEADS_FIRST)):
        value, factor = _unscaled(parts[index], nodes) if index < 2 else (parts[index], 1.0)
        split = _only_for(value, "Transpose")
        if split is None or not _is_transpose(split, order):
            return None
        scale *= factor
        nodes.append(split)
        inputs.append(required_input(split, 0))
    if not 0 < scale < math.inf or not _are_plain(inputs, mask):
        return None
    return Match([*nodes, merge], [*inputs, *mask], {"scale": scale}, "Attention", to_float=True)


def _are_plain(inputs: list[ir.Value], mask: list[ir.Value]) -> bool:
    is_float = all(value.dtype == ir.DataType.FLOAT for value in (*inputs, *mask))
    return is_float and all(value.shape is not None and len(value.shape) <= 4 for value in mask)


def _only_for(value: ir.Value, *op_types: str) -> ir.Node | None:
    return made_by(value, *op_types) if sole_consumer(value) else None


def _is_transpose(node: ir.Node, order: tuple[int, ...]) -> bool:
    return is_op(node, "Transpose") and tuple(attribute(node, "perm", ())) == order


def _unscaled(value: ir.Value, nodes: list[ir.Node]) -> tuple[ir.Value, float]:
    """The value ahead of a Mul or Div by a number, which joins `nodes`, and the factor."""
    node = _only_for(value, "Mul", "Div")
    number = constant_of(node.inputs[1]) if node else None
    if node is None or number is None or number.size != 1 or number.ndim > 4 or not number.item():
        return value, 1.0
    nodes.append(node)
    return required_input(node, 0), number.item() if is_op(node, "Mul") else 1 / number.item()


OP = NativeOp(
    ops.ATTENTION,
    _body,
    lambda node: is_op(node, "Softmax"),
    _match,
    inputs=("queries", "keys", "values", "mask"),
    is_exact=False,
)
