"""Writes a model in float16, with Casts at the edges of each run, so that its signature stays.

A run starts at a node with weights and takes in what lies between such nodes. What precedes the
first, such as the scaling of pixels, and what follows the last, such as the decoding of boxes,
stays in float32. So does arithmetic on sizes, which no weight feeds. A layer that is among a plan's
`float_nodes` only stores its weights in float16.
"""

from collections.abc import Collection, Iterable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from optimizer.fusion.shapes import Shapes
from optimizer.graph.editor import Editor
from optimizer.graph.query import constant_of, is_op, name_of, required_input
from optimizer.layers import Layer, find_layers
from optimizer.quantization.plan import HALF, Plan
from optimizer.quantization.qdq import take_over

FLOAT16, FLOAT32 = ir.DataType.FLOAT16, ir.DataType.FLOAT

_WITH_WEIGHTS = "Conv ConvTranspose Einsum GRU Gemm LSTM MatMul RNN"
_ARITHMETIC = "Abs Add Clip Div Erf Exp Max Min Mul Neg Pow Reciprocal Sqrt Sub Sum Where"
_ACTIVATIONS = "Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Sigmoid Softmax Tanh"
_NORMS = "BatchNormalization InstanceNormalization LayerNormalization"
_POOLS = "AveragePool GlobalAveragePool GlobalMaxPool MaxPool ReduceMax ReduceMean"
_MOVES = (
    "Concat DepthToSpace Expand Flatten Gather Identity Pad Reshape Resize Slice SpaceToDepth "
    "Split Squeeze Tile Transpose Unsqueeze"
)
# Long sums and steps such as Floor are missing on purpose: they magnify rounding.
HALF_OPS = tuple(f"{_WITH_WEIGHTS} {_ARITHMETIC} {_ACTIVATIONS} {_NORMS} {_POOLS} {_MOVES}".split())


def float_operands(node: ir.Node, dtype: ir.DataType = FLOAT32) -> dict[int, ir.Value]:
    """By position, the inputs that have the type in which the node computes."""
    inputs = node.inputs[:1] if is_op(node, "Resize") else node.inputs
    return {at: v for at, v in enumerate(inputs) if v is not None and v.dtype == dtype}


def typed_copy(model: ir.Model) -> ir.Model:
    model = model.clone()
    Shapes(model).annotate()
    return model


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
    layers = find_layers(model, tables=True)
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
    for name, layer in find_layers(model).items():
        if plan.layers.get(name) == HALF and name in plan.float_nodes:
            _store_in_half(editor, layer.node)
    for node in nodes:
        for index, value in float_operands(node).items():
            if value not in halves:
                halves[value] = converted(editor, value, node, FLOAT16)
            node.replace_input_with(index, halves[value])
        for result in [value for value in node.outputs if value.dtype == FLOAT32 and value.name]:
            halves[retype(editor, result, FLOAT16)] = result
    RemoveUnusedNodesPass()(model)
    _give_names_back(halves)
    return model


def converted(editor: Editor, value: ir.Value, reader: ir.Node, dtype: ir.DataType) -> ir.Value:
    """The value in another float type: a new constant, or a Cast ahead of its reader."""
    stem, array = f"{name_of(value)}/{dtype.short_name()}", constant_of(value)
    if array is not None:
        with np.errstate(over="ignore"):
            return editor.constant(array.astype(dtype.numpy()), stem)
    cast = editor.insert_before(reader, "Cast", [value], stem, {"to": dtype.value})
    cast.type, cast.shape = ir.TensorType(dtype), value.shape
    return cast


def retype(editor: Editor, result: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Let a node's result have another type. A Cast back takes its name and its readers."""
    writer, before = result.producer(), result.dtype
    if writer is None or before is None:
        raise ValueError(f"{result} is no typed result of a node")
    stem = f"{name_of(result)}/{before.short_name()}"
    cast = editor.node("Cast", [result], stem, {"to": before.value})
    writer.append(cast)
    take_over(result, cast.outputs[0], cast)
    result.type = ir.TensorType(dtype)
    return cast.outputs[0]


def _store_in_half(editor: Editor, node: ir.Node) -> None:
    stored = converted(editor, required_input(node, 1), node, FLOAT16)
    stem = f"{name_of(stored)}/widened"
    widened = editor.insert_before(node, "Cast", [stored], stem, {"to": FLOAT32.value})
    widened.type, widened.shape = ir.TensorType(FLOAT32), stored.shape
    node.replace_input_with(1, widened)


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
    has_statistics = is_op(node, *_NORMS.split()) and len(node.outputs) > 1
    return not has_statistics and any(value.dtype == FLOAT32 for value in node.outputs)


def _has_weights(node: ir.Node) -> bool:
    """Recurrent layers, for one, are no layers of a plan, but hold a model's bytes."""
    arrays = (constant_of(value) for value in float_operands(node).values())
    return is_op(node, *_WITH_WEIGHTS.split()) and any(array is not None for array in arrays)
