"""Carries a tensor out of the If, Loop and Scan nodes around it.

If          the tensor, or an empty one where its branch is not taken
Loop, Scan  those of the rounds, joined along the first axis; a vector counts as one row

A Loop starts afresh whenever the other axes change, and keeps only so many rounds. Nothing is
carried out of a body that lies within a loop's body, since it may or may not run in each round.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor, Emitter, take_over
from fusewright.optimizer.graph.query import attribute, graph_of, is_op, name_of, subgraphs_of

Holders = tuple[ir.Node, ...]
"""The nodes around a graph, the outermost first."""

_MOST_ENTRIES = 512
_END = np.iinfo(np.int64).max


def graphs_within(graph: ir.Graph, holders: Holders = ()) -> Iterator[tuple[ir.Graph, Holders]]:
    """The graph, and then the bodies in it at any depth."""
    yield graph, holders
    for node in graph:
        for body in subgraphs_of(node):
            yield from graphs_within(body, (*holders, node))


def can_carry_out(holders: Holders) -> bool:
    in_branches = all(is_op(holder, "If") for holder in holders[:-1])
    return in_branches and all(is_op(holder, "If", "Loop", "Scan") for holder in holders[-1:])


def carried_out(editor: Editor, value: ir.Value, holders: Holders) -> ir.Value:
    """A value of the main graph that shows this one, and takes its name."""
    if not can_carry_out(holders):
        raise ValueError(f"'{value.name}' lies too deep within loops to be shown")
    shown, body, dtype = value, value.graph, value.dtype or ir.DataType.FLOAT
    for holder in reversed(holders):
        assert isinstance(body, ir.Graph)
        shown = _WAYS_OUT[holder.op_type](editor, holder, body, shown, dtype)
        shown.type, shown.shape, body = ir.TensorType(dtype), None, graph_of(holder)
    value.name, shown.name = editor.fresh_name(name_of(value)), value.name
    return shown


def _out_of_if(
    editor: Editor, node: ir.Node, body: ir.Graph, value: ir.Value, dtype: ir.DataType
) -> ir.Value:
    for branch in subgraphs_of(node):
        emit = editor.at_end_of(branch, "shown")
        source = value if branch is body else emit.constant(np.zeros(0, dtype.numpy()))
        branch.outputs.append(_typed(emit("Identity", source), dtype))
    return _new_output(editor, node, len(node.outputs))


def _out_of_loop(
    editor: Editor, node: ir.Node, body: ir.Graph, value: ir.Value, dtype: ir.DataType
) -> ir.Value:
    """As one more carried value, since a scan output would need the same shape in each round."""
    emit, carried = editor.at_end_of(body, "shown"), len(body.inputs) - 2
    so_far = ir.val(editor.fresh_name("shown/so_far"), dtype)
    rows = emit("Expand", value, emit.ints(1, 1))
    entry, earlier = (_shape_of_an_entry(emit, each) for each in (rows, so_far))
    size, earlier_size = (emit("ReduceProd", each) for each in (entry, earlier))
    fits = emit("And", emit("Equal", size, earlier_size), emit("Greater", size, emit.ints(0)))
    joining, restarting = (ir.Graph([], [], nodes=[], name=name) for name in ("join", "restart"))
    join = editor.at_end_of(joining, "shown")
    kept = join("Slice", so_far, join.ints(0), join.ints(_MOST_ENTRIES))
    kept = join("Reshape", kept, join("Concat", join.ints(-1), entry, axis=0))
    joining.outputs.append(_typed(join("Concat", kept, rows, axis=0), dtype))
    restarting.outputs.append(
        _typed(editor.at_end_of(restarting, "shown")("Identity", rows), dtype)
    )
    joined = emit("If", fits, then_branch=joining, else_branch=restarting)
    body.inputs.append(so_far)
    body.outputs.insert(1 + carried, _typed(joined, dtype))
    node.resize_inputs(3 + carried)
    node.replace_input_with(2 + carried, emit.constant(np.zeros((0, 0), dtype.numpy())))
    return _new_output(editor, node, carried)


def _out_of_scan(
    editor: Editor, node: ir.Node, body: ir.Graph, value: ir.Value, dtype: ir.DataType
) -> ir.Value:
    """Flattened, and beside its shape, since the runtime must know each scan output's rank."""
    emit = editor.at_end_of(body, "shown")
    rows = emit("Expand", value, emit.ints(1, 1))
    body.outputs.append(_typed(emit("Reshape", rows, emit.ints(-1)), dtype, [None]))
    body.outputs.append(_typed(emit("Shape", rows), ir.DataType.INT64, [None]))
    for name in ("scan_output_axes", "scan_output_directions"):
        if listed := attribute(node, name):
            node.attributes.add(ir.AttrInt64s(name, [*listed, 0, 0]))
    flat, shapes = (_new_output(editor, node, len(node.outputs)) for _ in range(2))
    emit = editor.at_end_of(graph_of(node), "shown")
    entry = emit("Slice", shapes, emit.ints(0, 1), emit.ints(1, _END))
    shape = emit("Concat", emit.ints(-1), emit("Reshape", entry, emit.ints(-1)), axis=0)
    return emit("Reshape", flat, shape)


def _shape_of_an_entry(emit: Emitter, value: ir.Value) -> ir.Value:
    return emit("Slice", emit("Shape", value), emit.ints(1), emit.ints(_END))


def _typed(value: ir.Value, dtype: ir.DataType, shape: Sequence[None] | None = None) -> ir.Value:
    value.type, value.shape = ir.TensorType(dtype), None if shape is None else ir.Shape(shape)
    return value


def _new_output(editor: Editor, node: ir.Node, index: int) -> ir.Value:
    """Those from the index on move up by one."""
    node.resize_outputs(len(node.outputs) + 1)
    node.outputs[-1].name = editor.fresh_name("shown")
    for at in reversed(range(index, len(node.outputs) - 1)):
        take_over(node.outputs[at], node.outputs[at + 1])
    return node.outputs[index]


_WAYS_OUT = {"If": _out_of_if, "Loop": _out_of_loop, "Scan": _out_of_scan}
