"""Reads LayerNormalization, and attention from its Transposes on, as single float ops."""

import math

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    made_by,
    name_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.match import Match

_HEADS_FIRST, _KEYS_LAST = (0, 2, 1, 3), (0, 2, 3, 1)


def read_layer_norm(node: ir.Node, editor: Editor) -> Match | None:
    source, scale = required_input(node, 0), constant_of(node.inputs[1])
    if scale is None or scale.ndim != 1 or scale.size < 2 or scale.dtype != np.float32:
        return None
    bias = constant_of(node.inputs[2]) if input_at(node, 2) else np.zeros_like(scale)
    if bias is None or bias.shape != scale.shape or not np.isfinite([scale, bias]).all():
        return None
    last_axis = (-1,) if source.shape is None else (-1, len(source.shape) - 1)
    epsilon = attribute(node, "epsilon", 1e-5)
    if attribute(node, "axis", -1) not in last_axis or len(node.outputs) != 1 or epsilon <= 0:
        return None
    declare(source, ir.DataType.FLOAT)
    constants = [editor.constant(array, f"{name_of(node)}_constant") for array in (scale, bias)]
    op_type = ops.LAYER_NORM + ops.TO_FLOAT
    return Match(op_type, [node], [source, *constants], {"epsilon": epsilon})


def read_attention(softmax: ir.Node) -> Match | None:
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
    op_type = ops.ATTENTION + ops.TO_FLOAT
    return Match(op_type, [*nodes, merge], [*inputs, *mask], {"scale": scale}, "Attention")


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
