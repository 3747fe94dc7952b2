"""Standard ops that work as well on channels-last tensors, and so need not end a native run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.qdq import QUANTIZE, activation_behind, grid_of
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    known_rank,
    name_of,
    sole_consumer,
)
from fusewright.optimizer.graph.unit_height import JOINING_OPS, UNARY_OPS
from fusewright.optimizer.native.layout import Layout, channels_last_axis

_REDUCING = ("ReduceMax", "ReduceMean")
_GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def to_channels_last(
    node: ir.Node, editor: Editor, layout: Layout
) -> tuple[ir.Node, list[ir.Node]] | None:
    """A channels-last copy of a node that reads a native value, ahead of it.

    Where the copy works on levels, this also returns the QuantizeLinear after each output.
    """
    images = list(node.inputs if is_op(node, *JOINING_OPS) else node.inputs[:1])
    if not any(map(layout.is_native, images)) or not all(_fits(v, layout) for v in images):
        return None
    found = _arguments(node, editor)
    if found is None:
        return None
    op_type, others, attributes = found
    sources, quantizers = _as_levels(node, images) or (images, [])
    # They are all of one type, which is known for a native one.
    dtype = next(value.dtype for value in sources if value and value.dtype)
    inputs = [_entered(value, dtype, node, editor, layout) for value in sources if value]
    stem = f"{name_of(node)}_channels_last"
    copy = editor.node(op_type, [*inputs, *others], stem, attributes, outputs=len(node.outputs))
    for output in copy.outputs:
        declare(output, ir.DataType.UINT8 if is_op(node, QUANTIZE) else dtype)
    node.prepend(copy)
    return copy, quantizers


def _as_levels(
    node: ir.Node, images: Sequence[ir.Value | None]
) -> tuple[Sequence[ir.Value | None], list[ir.Node]] | None:
    """An op that only moves values does so on their levels, if all share one scale."""
    stored = [found for found in map(activation_behind, images) if found]
    readers = [r for r in map(sole_consumer, node.outputs) if r and is_op(r, QUANTIZE)]
    grids = {each.grid for each in stored} | {grid_of(reader) for reader in readers}
    is_whole = len(stored) == len(images) and len(readers) == len(node.outputs)
    if is_op(node, "Concat", "Slice", "Split") and is_whole and len(grids) == 1:
        return [each.levels for each in stored], readers
    return None


def _fits(value: ir.Value | None, layout: Layout) -> bool:
    if (array := constant_of(value)) is not None:
        return array.ndim <= 4
    return known_rank(value) == 4 or layout.is_native(value)


def _entered(
    value: ir.Value, dtype: ir.DataType, anchor: ir.Node, editor: Editor, layout: Layout
) -> ir.Value:
    declare(value, dtype)
    if (array := constant_of(value)) is not None and array.ndim < 4:
        value = editor.constant(
            array.reshape((1,) * (4 - array.ndim) + array.shape), name_of(value)
        )
    return layout.enter(value, anchor)


def _arguments(
    node: ir.Node, editor: Editor
) -> tuple[str, Sequence[ir.Value | None], dict[str, Any]] | None:
    """The copy's op, its inputs after the images, and its attributes."""
    attributes = {name: found.value for name, found in node.attributes.items()}
    others = [] if is_op(node, *JOINING_OPS) else list(node.inputs[1:])
    if is_op(node, "Concat", "Split"):
        attributes["axis"] = channels_last_axis(attributes.get("axis", 0))
        return node.op_type, others, attributes
    if is_op(node, *UNARY_OPS, *JOINING_OPS) or (is_op(node, QUANTIZE) and grid_of(node)):
        return node.op_type, others, attributes
    if is_op(node, "Slice") and (axes := constant_of(input_at(node, 3))) is not None:
        moved = np.array([channels_last_axis(axis) for axis in axes], axes.dtype)
        others[2] = editor.constant(moved, f"{name_of(node)}_axes")
        return node.op_type, others, attributes
    if is_op(node, *_GLOBAL_POOLS):
        return _reduction(_GLOBAL_POOLS[node.op_type], [2, 3], node, editor)
    if is_op(node, *_REDUCING) and attribute(node, "keepdims", 1):
        axes = attribute(node, "axes", constant_of(input_at(node, 1)))
        return (
            _reduction(node.op_type, axes, node, editor) if axes is not None and len(axes) else None
        )
    return None


def _reduction(
    op_type: str, axes: Sequence[int], node: ir.Node, editor: Editor
) -> tuple[str, list[ir.Value], dict[str, Any]]:
    moved = sorted(channels_last_axis(axis) for axis in axes)
    return op_type, *editor.reduced_axes(moved, f"{name_of(node)}_axes")
