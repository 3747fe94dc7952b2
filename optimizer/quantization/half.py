"""Writes a model in float16, with Casts at the edges of each run, so that its signature stays.

A run starts at a node with weights and takes in what lies between such nodes. What precedes the
first, such as the scaling of pixels, and what follows the last, such as the decoding of boxes,
stays in float32. So does arithmetic on sizes, which no weight feeds. A layer that is among a plan's
`float_nodes` only stores its weights in float16.
"""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.float16 import (
    FLOAT16,
    FLOAT32,
    HALF_OPS,
    NORMS,
    WITH_WEIGHTS,
    converted,
    float_operands,
    retype,
    typed_copy,
)
from fusewright.optimizer.graph.layers import Layer, Recurrent, every_layer
from fusewright.optimizer.graph.query import constant_of, is_op, name_of, required_input
from fusewright.optimizer.graph.unused import remove_unused
from fusewright.optimizer.quantization.plan import HALF, Plan


def half_nodes(
    model: ir.Model, layers: Iterable[Layer], float_nodes: Collection[str] = ()
) -> list[ir.Node]:
    """The nodes that compute in float16 if these layers do, in the graph's order."""
    able = {node for node in model.graph if node.name not in float_nodes and _can_halve(node)}
    anchors = {node for layer in layers for node in layer.nodes} | set(filter(_has_weights, able))
    fed, feeding = set(anchors), set(anchors)
    for node in model.graph:
        if any(value.producer() in fed for value in float_operands(node).values()):
            fed.add(node)
    for node in reversed(model.graph):
        if node in feeding:
            writers = (value.producer() for value in float_operands(node).values())
            feeding.update(writer for writer in writers if writer is not None)
    return [node for node in model.graph if node in able and node in fed and node in feeding]


def planned_half_nodes(model: ir.Model, plan: Plan) -> list[ir.Node]:
    layers = every_layer(model)
    chosen = [layer for name, layer in layers.items() if plan.layers.get(name) == HALF]
    others = (layer for name, layer in layers.items() if plan.layers.get(name) != HALF)
    in_float = {*plan.float_nodes, *(name_of(node) for layer in others for node in layer.nodes)}
    return half_nodes(model, chosen, in_float)


def write_half(model: ir.Model, plan: Plan) -> ir.Model:
    """A float16 copy of the model. Every tensor keeps its name."""
    model = typed_copy(model)
    editor = Editor(model)
    halves: dict[ir.Value, ir.Value] = {}
    nodes = planned_half_nodes(model, plan)
    for name, layer in every_layer(model).items():
        if plan.layers.get(name) == HALF and name in plan.float_nodes:
            for index in (1, 2) if isinstance(layer, Recurrent) else (layer.weights_index,):
                _store_in_half(editor, layer.node, index)
    for node in nodes:
        for index, value in float_operands(node).items():
            if value not in halves:
                halves[value] = converted(editor, value, node, FLOAT16)
            node.replace_input_with(index, halves[value])
        for result in [value for value in node.outputs if value.dtype == FLOAT32 and value.name]:
            halves[retype(editor, result, FLOAT16)] = result
    remove_unused(model)
    _give_names_back(halves)
    return model


def _store_in_half(editor: Editor, node: ir.Node, index: int) -> None:
    stored = converted(editor, required_input(node, index), node, FLOAT16)
    stem = f"{name_of(stored)}/widened"
    widened = editor.insert_before(node, "Cast", [stored], stem, {"to": FLOAT32.value})
    widened.type, widened.shape = ir.TensorType(FLOAT32), stored.shape
    node.replace_input_with(index, widened)


def _give_names_back(halves: dict[ir.Value, ir.Value]) -> None:
    """Inside a run, the Casts that took the tensors' names were never read and are gone."""
    for restored, half in halves.items():
        cast = restored.producer()
        if cast is not None and cast.graph is None and is_op(cast, "Cast") and half.producer():
            half.name = restored.name


def _can_halve(node: ir.Node) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if not is_op(node, *HALF_OPS) or any(value.dtype is None for value in values):
        return False
    # Their statistics stay float32 whatever the input's type.
    has_statistics = is_op(node, *NORMS.split()) and len(node.outputs) > 1
    return not has_statistics and any(value.dtype == FLOAT32 for value in node.outputs)


def _has_weights(node: ir.Node) -> bool:
    """An Einsum, for one, is no layer of a plan, but may hold a model's bytes."""
    arrays = (constant_of(value) for value in float_operands(node).values())
    return is_op(node, *WITH_WEIGHTS.split()) and any(array is not None for array in arrays)
