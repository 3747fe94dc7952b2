"""Decides which nodes around the INT8 Convs run on integers too, and which tensors share a scale.

ONNX Runtime runs a node on integers only with a DequantizeLinear on every input and a
QuantizeLinear on its output. A node without weights joins in where its inputs are quantized anyway
and its output leads to an INT8 Conv. So a run of layers never leaves INT8, while whatever follows
the last Conv, such as the decoding of boxes, stays in float.

A plan with `integer_gates` also draws in the ops of `integer_forms.py`, and keeps the image of a
squeeze-and-excitation block in INT8 even where its gates are computed in float.

A compiler that fuses epilogues wants fewer pairs: none inside a layer, and none around the
elementwise ops that it would add to the layer's kernel.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.graph.query import (
    input_at,
    is_constant,
    is_op,
    name_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.quantization.integer_forms import (
    has_integer_form,
    is_global_mean,
    number_in,
)
from fusewright.optimizer.quantization.plan import SILENT, TensorPlan
from fusewright.optimizer.quantization.rules import PORTABLE, Rules

# They only move or pick values. With one scale on both sides, they work on the levels as they are.
MOVING_OPS = (
    "DepthToSpace",
    "Flatten",
    "MaxPool",
    "Reshape",
    "Resize",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_COMPUTING_OPS = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Relu", "Sigmoid")
_JOINING_OPS = ("Add", "Concat", "Mul")
WEIGHTLESS_INT8_OPS = (*MOVING_OPS, *_COMPUTING_OPS, *_JOINING_OPS)
_FUSED_BY_COMPILERS = ("LeakyRelu", "Mul", "Sigmoid")
CLAMPS = ("Relu", "Clip")


@dataclass(frozen=True)
class Placement:
    nodes: list[ir.Node]
    """Those that run on integers, graph by graph and in each graph's order."""
    tensors: list[ir.Value]
    """Those that are quantized. The input of a clamp is not: its output's range does the job."""


def data_inputs(node: ir.Node) -> list[ir.Value]:
    """The inputs that are activations, as opposed to weights, shapes or bounds."""
    is_joining = is_op(node, *_JOINING_OPS) and number_in(node) is None
    inputs = node.inputs if is_joining else node.inputs[:1]
    return [value for value in inputs if value is not None]


def place(
    model: ir.Model,
    layers: Iterable[Layer],
    float_nodes: Collection[str] = (),
    rules: Rules = PORTABLE,
    gates: bool = False,
) -> Placement:
    """`layers` are the INT8 Convs, and `float_nodes` names other nodes that must not join."""
    in_layers = {node: layer for layer in layers for node in layer.nodes}
    gates = gates and not rules.fuses_epilogues
    found = [_place_in(graph, in_layers, float_nodes, rules, gates) for graph in model.graphs()]
    tensors = dict.fromkeys(value for each in found for value in each.tensors)
    return Placement([node for each in found for node in each.nodes], list(tensors))


def placeable(model: ir.Model, layers: Iterable[Layer]) -> list[ir.Value]:
    """The tensors that some plan may quantize around these Convs."""
    return place(model, layers, gates=True).tensors


def _place_in(
    graph: ir.Graph,
    in_layers: Mapping[ir.Node, Layer],
    float_nodes: Collection[str],
    rules: Rules,
    gates: bool,
) -> Placement:
    """A run ends at the edge of a body, since the runtime matches no pattern across it."""
    integer = {node for node in graph if node in in_layers}
    quantized = {value for node in integer for value in (*data_inputs(node), *node.outputs)}
    possible = []
    for node in graph:
        if rules.fuses_epilogues and is_op(node, *_FUSED_BY_COMPILERS):
            continue
        if node in in_layers or node.name in float_nodes or not _has_kernel(node, gates):
            continue
        in_float = [value for value in data_inputs(node) if value not in quantized]
        if not in_float or (gates and _only_gates(node, in_float, float_nodes)):
            possible.append(node)
            quantized.update(node.outputs)
    for node in reversed(possible):
        if any(reader in integer for value in node.outputs for reader in value.consumers()):
            integer.add(node)
    # A mean of levels that are there anyway spares the conversion of a whole image.
    for node in filter(is_global_mean, possible if gates else ()):
        if any(reader in integer for reader in required_input(node, 0).consumers()):
            integer.add(node)

    nodes = [node for node in graph if node in integer]
    tensors = dict.fromkeys(v for node in nodes for v in (*data_inputs(node), *node.outputs))
    kept = [value for value in tensors if not _feeds_clamp(value, integer)]
    if rules.fuses_epilogues:
        kept = [value for value in kept if not _stays_in_kernel(value, in_layers, integer)]
    return Placement(nodes, kept)


def shared_scales(
    placement: Placement, planned: Mapping[str, TensorPlan], rules: Rules
) -> dict[str, TensorPlan]:
    """The plan's parameters, widened so that moving ops and Concats are plain copies."""
    names = [name_of(value) for value in placement.tensors]
    tied = DisjointSet(names)
    for node in placement.nodes:
        for output in node.outputs if is_op(node, "Concat", *MOVING_OPS) else ():
            for value in data_inputs(node):
                must_share = rules.is_symmetric or not is_op(node, "Concat")
                if must_share or _can_share(value, output, planned):
                    tied.merge(value.name, output.name)
    shared = {}
    for members in tied.subsets():
        heard = (planned[name].range for name in members if planned[name].method != SILENT)
        ranges = [(0.0, 0.0), *heard]
        low, high = min(r[0] for r in ranges), max(r[1] for r in ranges)
        cover = TensorPlan.covering(low, high, "shared", rules.is_symmetric)
        shared.update({name: cover if len(members) > 1 else planned[name] for name in members})
    return shared


def _has_kernel(node: ir.Node, gates: bool) -> bool:
    if has_integer_form(node):
        return gates
    return is_op(node, *WEIGHTLESS_INT8_OPS) and (len(node.outputs) == 1 or is_op(node, "Split"))


def _only_gates(node: ir.Node, in_float: list[ir.Value], float_nodes: Collection[str]) -> bool:
    """Whether it scales a quantized tensor by values within fixed bounds, which 8 bits hold."""
    if not is_op(node, "Mul") or len(in_float) == len(data_inputs(node)):
        return False
    writer = in_float[0].producer()
    while writer is not None and (is_op(writer, *_RESHAPES) or number_in(writer)):
        writer = required_input(writer, 0).producer()
    if writer is None or writer.name in float_nodes:
        return False
    is_bounded = is_op(writer, "Clip") and all(is_constant(input_at(writer, i)) for i in (1, 2))
    return is_bounded or is_op(writer, "Sigmoid", "HardSigmoid")


def _feeds_clamp(value: ir.Value, integer: Collection[ir.Node]) -> bool:
    reader, writer = sole_consumer(value), value.producer()
    computed = writer in integer and not is_op(writer, "Concat", *MOVING_OPS, *CLAMPS)
    return computed and reader in integer and is_op(reader, *CLAMPS)


def _stays_in_kernel(
    value: ir.Value, layer_of: Mapping[ir.Node, Layer], integer: Collection[ir.Node]
) -> bool:
    """Whether a layer computes the value and can hand it on in float."""
    writer = value.producer()
    if writer is None or writer not in layer_of:
        return False
    layer = layer_of[writer]
    if value is not layer.output:
        return True
    # A kernel adds a skip connection only into a result of the same type.
    has_skip = any(is_op(node, "Add") for node in layer.epilogue) and not value.is_graph_output()
    return not has_skip and not any(reader in integer for reader in value.consumers())


def _can_share(part: ir.Value, whole: ir.Value, planned: Mapping[str, TensorPlan]) -> bool:
    """Whether a Concat's input loses nothing much by taking the scale of the whole."""
    own, wide = planned[name_of(part)], planned[name_of(whole)]
    if is_op(part.producer(), *CLAMPS) and own.zero_point == 0 < wide.zero_point:
        return False  # Its range would no longer do the clamp's job.
    return sole_consumer(part) is not None or own.scale >= wide.scale / 2
