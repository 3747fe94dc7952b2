"""Models that show the inside of another: with more outputs, or with only a few of its nodes."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from fusewright.optimizer.graph.bodies import carried_out, graphs_within
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import first_used_output, is_constant, name_of


def values_by_name(model: ir.Model) -> dict[str, ir.Value]:
    """The inputs, initializers and node outputs of the main graph."""
    produced = (value for node in model.graph for value in node.outputs)
    given = (*model.graph.inputs, *model.graph.initializers.values())
    return {name_of(value): value for value in (*given, *produced)}


def with_outputs(model: ir.Model, names: Iterable[str]) -> ir.Model:
    """A copy that also returns these tensors. For those within a body, see `bodies.py`."""
    copy, names = model.clone(), list(names)
    values = values_by_name(copy)
    if inner := set(names) - values.keys():
        editor = Editor(copy)
        for body, holders in list(graphs_within(copy.graph))[1:]:
            for value in (*body.inputs, *(result for node in body for result in node.outputs)):
                if value.name in inner:
                    carried_out(editor, value, holders)
        values = values_by_name(copy)
    for name in names:
        if not values[name].is_graph_output():
            copy.graph.outputs.append(values[name])
    return copy


def isolate(model: ir.Model, nodes: Sequence[ir.Node]) -> ir.Model:
    """A model of these nodes alone, which returns the last one's output.

    Constants come along. Anything else that they read becomes an input, float32 if untyped.
    """
    copies: dict[ir.Value | None, ir.Value | None] = {None: None}
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(model.opset_imports), name="isolated")
    for node in nodes:
        for value in node.inputs:
            if value is None or value in copies:
                continue
            if is_constant(value):
                copy = ir.val(value.name, const_value=ir.convenience.get_const_tensor(value))
                graph.register_initializer(copy)
            else:
                copy = ir.val(value.name, value.dtype or ir.DataType.FLOAT)
                graph.inputs.append(copy)
            copies[value] = copy
        results = [ir.val(value.name) for value in node.outputs]
        copies.update(zip(node.outputs, results, strict=True))
        inputs = [copies[value] for value in node.inputs]
        attributes = list(node.attributes.values())
        graph.append(
            ir.Node(node.domain, node.op_type, inputs, attributes, outputs=results, name=node.name)
        )
    graph.outputs.append(graph[-1].outputs[first_used_output(nodes[-1])])
    return ir.Model(graph, ir_version=model.ir_version)
