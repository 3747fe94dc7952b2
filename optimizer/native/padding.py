"""Runs an encoder's layers on its real tokens only, where no output can see the padded ones.

A token is padding if the attention mask hides it from every query. The others are gathered into
one sequence for the layers, and spread out again for attention:

    packed = Gather(Flatten(x), real rows)    x = Gather(Flatten(packed), last real row so far)

A padded position then holds its neighbour's values. That is only done where it reaches nothing but
masked keys, their values, and other padded positions. The first token always counts as real, so a
classifier may read it.
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor, Emitter
from fusewright.optimizer.graph.flow import values_read_by
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    constant_shape,
    input_at,
    is_op,
    name_of,
    required_input,
)
from fusewright.optimizer.graph.rows import computed_inputs, is_row_wise
from fusewright.optimizer.graph.shape_values import Dims
from fusewright.optimizer.graph.shapes import Shapes
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.catalogue import op_named

# A key whose mask is so far under another's weighs exactly 0. Older exports mask with -10,000.
_HIDING_GAP = 5000.0
_RANK = 3
_STEM = "skip_padding"


def skip_padding(editor: Editor) -> bool:
    """In a lowered model, whose nodes are in order. Returns whether any layer now skips it."""
    graph = editor.model.graph
    first = next((node for node in graph if _is_attention(node) and input_at(node, 3)), None)
    if first is None:
        return False
    shapes, mask = _shapes_of(editor.model), required_input(first, 3)
    if (keys := shapes.dims(first.inputs[1])) is None:
        return False
    nodes = _Tokens(shapes, mask, keys[:2]).skippable(graph)
    if not any(node.domain == ops.DOMAIN and op_named(node.op_type).is_layer for node in nodes):
        return False
    _pack(editor, nodes, mask, shapes)
    graph.sort()
    return True


def _is_attention(node: ir.Node) -> bool:
    return node.domain == ops.DOMAIN and ops.base_op(node) == ops.ATTENTION


def _is_native_on_rows(node: ir.Node) -> bool:
    if node.domain != ops.DOMAIN or not (op := op_named(node.op_type)).is_row_wise:
        return False
    roles = dict(zip((*op.inputs, "scale", "bias", "operand"), node.inputs, strict=False))
    return all(len(constant_shape(roles.get(role)) or ()) <= 1 for role in ("operand", "residual"))


def _shapes_of(model: ir.Model) -> Shapes:
    shapes = Shapes(model)
    for node in model.graph:
        operands = [shapes.dims(value) for value in computed_inputs(node)]
        if _is_attention(node):
            # The result has the queries' sequences. If a mask has more, the packed model fails.
            queries, values = shapes.dims(node.inputs[0]), shapes.dims(node.inputs[2])
            shapes.assume(node.outputs[0], queries and values and (*queries[:-1], values[-1]))
        elif _is_native_on_rows(node) and operands and all(operands):
            leading = {dims[:-1] for dims in operands if dims}
            width = (node.outputs[0].shape or [None])[-1]
            width = width if isinstance(width, int) else None
            sizes = leading.pop() if len(leading) == 1 else [None] * max(map(len, leading))
            shapes.assume(node.outputs[0], (*sizes, width))
        else:
            shapes.infer(node)
    return shapes


class _Tokens:
    """The tensors that start with the batch and token axes of the keys under one mask."""

    def __init__(self, shapes: Shapes, mask: ir.Value, leading: Dims) -> None:
        self._shapes, self._mask, self._leading = shapes, mask, leading
        self._unseen: set[ir.Value] = set()

    def skippable(self, graph: ir.Graph) -> list[ir.Node]:
        """The nodes whose results nothing needs at padded positions, in order."""
        nodes, behind_mask = [], {self._mask}
        for node in reversed(graph):
            self._unseen.update(filter(self._is_unseen, node.outputs))
            if not behind_mask.isdisjoint(node.outputs):
                behind_mask.update(values_read_by(node))
            elif self._is_on_rows(node) and self._unseen.issuperset(node.outputs):
                nodes.append(node)
        return nodes[::-1]

    def _holds_tokens(self, value: ir.Value | None) -> bool:
        dims = self._shapes.dims(value) or ()
        return len(dims) >= _RANK and dims[:2] == self._leading

    def _is_on_rows(self, node: ir.Node) -> bool:
        tensors = (*computed_inputs(node), *node.outputs)
        if not all(self._holds_tokens(v) and self._shapes.rank(v) == _RANK for v in tensors):
            return False
        if is_op(node, "QuantizeLinear", "DequantizeLinear"):
            return constant_shape(node.inputs[1]) in ((), (1,))
        if is_op(node, "Split"):
            return attribute(node, "axis") in (-1, _RANK - 1)
        return _is_native_on_rows(node) or is_row_wise(node, self._shapes, _RANK)

    def _is_unseen(self, value: ir.Value) -> bool:
        is_inner = self._holds_tokens(value) and not value.is_graph_output()
        return is_inner and all(self._ignores_padding(*use) for use in value.uses())

    def _ignores_padding(self, reader: ir.Node, index: int) -> bool:
        if is_op(reader, "Shape"):
            return True
        if is_op(reader, "Gather"):
            picked = constant_of(reader.inputs[1])
            return attribute(reader, "axis") == 1 and picked is not None and not picked.any()
        if _is_attention(reader) and index in (1, 2):
            return input_at(reader, 3) is self._mask and self._holds_tokens(reader.inputs[1])
        is_moved = index == 0 and (is_op(reader, "Reshape") or _is_attention(reader))
        return (is_moved or self._is_on_rows(reader)) and self._unseen.issuperset(reader.outputs)


def _pack(editor: Editor, nodes: list[ir.Node], mask: ir.Value, shapes: Shapes) -> None:
    emit, inside = editor.at_end_of(editor.model.graph, _STEM), set(nodes)
    entry = computed_inputs(nodes[0])[0]
    real_rows, sources = _rows_of_real_tokens(emit, mask, entry)

    def gathered(value: ir.Value, rows: ir.Value) -> ir.Value:
        flat = emit("Flatten", value, axis=2)
        result = emit("Gather", flat, rows)
        flat.type = result.type = value.type
        result.shape = ir.Shape([None] * _RANK)
        return result

    packed: dict[ir.Value | None, ir.Value] = {}
    for node in nodes:
        for value in computed_inputs(node):
            if value not in packed:
                packed[value] = gathered(value, real_rows)
        for index, given in enumerate(node.inputs):
            node.replace_input_with(index, packed.get(given, given))
        for value in node.outputs:
            outside = [use for use in value.uses() if use.node not in inside]
            spread, is_like_entry = (
                gathered(value, sources),
                shapes.dims(value) == shapes.dims(entry),
            )
            spread.shape, value.shape = value.shape, ir.Shape([None] * _RANK)
            spread.name, value.name = value.name, editor.fresh_name(f"{name_of(value)}_packed")
            for reader, index in outside:
                needs_only_size = is_like_entry and is_op(reader, "Shape")
                reader.replace_input_with(index, entry if needs_only_size else spread)
            packed[value] = value


def _rows_of_real_tokens(
    emit: Emitter, mask: ir.Value, tokens: ir.Value
) -> tuple[ir.Value, ir.Value]:
    """Their places among all, as [1, real]; and for [batch, tokens], the packed row to take."""

    def reduced(op_type: str, value: ir.Value, axes: list[int], keepdims: int) -> ir.Value:
        inputs, attributes = emit.editor.reduced_axes(axes, f"{_STEM}/axes")
        return emit(op_type, value, *inputs, keepdims=keepdims, **attributes)

    integers = ir.DataType.INT32.value
    mask = emit("Expand", mask, emit.ints(1, 1, 1, 1))
    floor = emit("Sub", reduced("ReduceMax", mask, [3], 1), emit.constant(np.float32(_HIDING_GAP)))
    hidden = reduced("ReduceMin", emit("Cast", emit("Less", mask, floor), to=integers), [1, 2], 0)
    sizes = emit("Slice", emit("Shape", tokens), emit.ints(0), emit.ints(2))
    hidden, one = emit("Expand", hidden, sizes), emit.constant(np.int32(1))
    # It is 0 only for the first token, which so is never hidden.
    place = emit("CumSum", emit("Expand", one, sizes), one, exclusive=1)
    real = emit("Reshape", emit("Sub", one, emit("Min", hidden, place)), emit.ints(-1))
    so_far = emit("Sub", emit("CumSum", real, emit.constant(np.int32(0))), one)
    return emit("NonZero", real), emit("Reshape", so_far, sizes)
