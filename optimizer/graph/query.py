"""Questions about nodes and values."""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.mapped import array_of

RUNTIME_DOMAIN = "com.microsoft"
"""That of ONNX Runtime's own ops."""
# Before this opset they are an attribute, of all reductions but ReduceSum.
REDUCE_AXES_AS_INPUT_SINCE = 18


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether the node is one of these standard ops, and no namesake from another domain."""
    return node is not None and node.domain in ("", "ai.onnx") and node.op_type in op_types


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that produces the value, if it is one of these standard ops."""
    producer = None if value is None else value.producer()
    return producer if is_op(producer, *op_types) else None


def name_of(item: ir.Node | ir.Value) -> str:
    return item.name or ""


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input, whether it is left empty or left off."""
    return node.inputs[index] if index < len(node.inputs) else None


def required_input(node: ir.Node, index: int) -> ir.Value:
    value = input_at(node, index)
    if value is None:
        raise ValueError(f"{node.op_type} node '{node.name}' lacks its input {index}")
    return value


def other_input(node: ir.Node, value: ir.Value) -> ir.Value:
    """Of a node with two inputs, the one beside `value`."""
    return required_input(node, 1 if node.inputs[0] is value else 0)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def is_constant(value: ir.Value | None) -> bool:
    """An initializer that is also a graph input is only a default, and so no constant."""
    if value is None or value.is_graph_input():
        return False
    return ir.convenience.get_const_tensor(value) is not None


def constant_of(value: ir.Value | None) -> NDArray[Any] | None:
    """The value's array if it is a constant. Models share it, so never write to it."""
    if value is None or value.is_graph_input():
        return None
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else array_of(tensor)


def constant_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """Without reading the data, which copies a tensor that is stored in the model's own file."""
    tensor = ir.convenience.get_const_tensor(value) if value and is_constant(value) else None
    return None if tensor is None else tuple(tensor.shape.numpy())


def known_rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def sole_consumer(value: ir.Value) -> ir.Node | None:
    """The one node that reads the value, where no output or subgraph needs it too."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    consumer = next(iter(uses)).node
    return consumer if consumer.graph is value.graph else None


def standard_opset(model: ir.Model) -> int | None:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx"))


def is_pointwise_conv(node: ir.Node, weights: tuple[int, ...]) -> bool:
    is_unmoved = set(attribute(node, "strides", [1])) == {1} and not any(
        attribute(node, "pads", ())
    )
    is_conv = is_op(node, "Conv", "ConvInteger") and attribute(node, "group", 1) == 1
    return is_conv and weights[2:] == (1, 1) and is_unmoved


def has_outputs_first(node: ir.Node) -> bool:
    """Whether the layer's weights have the output channels on their first axis."""
    return is_op(node, "Conv") or bool(attribute(node, "transB", 0))


def is_unused(value: ir.Value) -> bool:
    return not value.is_graph_output() and not value.uses()


def first_used_output(node: ir.Node) -> int:
    """A recurrent layer may leave out its first."""
    return next((at for at, value in enumerate(node.outputs) if not is_unused(value)), 0)


def graph_of(node: ir.Node) -> ir.Graph:
    if not isinstance(node.graph, ir.Graph):
        raise ValueError(f"node '{node.name}' is in no graph")
    return node.graph


def producer_of(value: ir.Value) -> ir.Node:
    producer = value.producer()
    if producer is None:
        raise ValueError(f"no node produces '{value.name}'")
    return producer


def every_node(model: ir.Model) -> Iterator[ir.Node]:
    """Those in bodies and local functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    for found in node.attributes.values():
        if found.type == ir.AttributeType.GRAPH:
            yield found.as_graph()
        elif found.type == ir.AttributeType.GRAPHS:
            yield from found.as_graphs()


def has_body(node: ir.Node) -> bool:
    return next(subgraphs_of(node), None) is not None
