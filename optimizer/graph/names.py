"""Unique names, without which no pass can refer to a node or a tensor."""

import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import name_of


def tidy(model: ir.Model) -> None:
    """Make every name unique across all graphs, and forget the shapes that nothing enforces."""
    name_uniquely(model)
    for graph in model.graphs():
        results = (value for node in graph for value in node.outputs if value.name)
        for value in (*graph.initializers.values(), *results):
            if not value.is_graph_input() and not value.is_graph_output():
                forget_declared_shape(value)


def name_uniquely(model: ir.Model) -> None:
    editor = Editor(model)
    node_names: set[str | None] = {None, ""}
    value_names: set[str | None] = set()
    for graph in model.graphs():
        for node in graph:
            if node.name in node_names:
                node.name = editor.fresh_name(node.name or node.op_type)
            node_names.add(node.name)
        results = [value for node in graph for value in node.outputs if value.name]
        for value in dict.fromkeys([*graph.inputs, *graph.initializers.values(), *results]):
            if value.name in value_names:
                value.name = editor.fresh_name(name_of(value))
            value_names.add(value.name)


def forget_declared_shape(value: ir.Value) -> None:
    tensor = value.const_value
    value.shape = None if tensor is None else ir.Shape(tensor.shape.numpy())
    if tensor is not None:
        value.type = ir.TensorType(tensor.dtype)
