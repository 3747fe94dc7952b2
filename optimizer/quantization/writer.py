"""Turns a plan into a Q/DQ graph by a target's rules."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from fusewright.optimizer.graph.editor import Editor, take_over
from fusewright.optimizer.graph.layers import Convolution, Dense, EmbeddingTable, Layer, find_layers
from fusewright.optimizer.graph.qdq import ONLY_ROUNDS
from fusewright.optimizer.graph.query import constant_of, input_at, is_op, name_of
from fusewright.optimizer.quantization.dense import DenseWriter
from fusewright.optimizer.quantization.float_barrier import add_float_barriers
from fusewright.optimizer.quantization.placement import (
    CLAMPS,
    Placement,
    data_inputs,
    place,
    shared_scales,
)
from fusewright.optimizer.quantization.plan import FLOAT, Form, Plan, TensorPlan, balanced_name
from fusewright.optimizer.quantization.qdq import dequantized_constant, quantize_pair, with_bias
from fusewright.optimizer.quantization.rounding import WIDE, Width, round_to_nearest
from fusewright.optimizer.quantization.rules import Rules
from fusewright.optimizer.quantization.tables import TableWriter
from fusewright.optimizer.quantization.weights import LayerWeights


def write_qdq(
    model: ir.Model, plan: Plan, weights_of: Callable[[str], LayerWeights], rules: Rules
) -> ir.Model:
    """A quantized copy of the model. Every tensor that is left keeps its name."""
    model = model.clone()
    editor = Editor(model)
    layers = find_layers(model, tables=plan.format == "int4")
    forms = {name: plan.layers.get(name, FLOAT).precision for name in layers}
    convolutions = [
        layer
        for name, layer in layers.items()
        if isinstance(layer, Convolution) and forms[name] == Form.STATIC
    ]
    placement = place(model, convolutions, plan.float_nodes, rules)
    scales = shared_scales(placement, plan.tensors, rules)

    for convolution in convolutions:
        weights = weights_of(convolution.name)
        _write_convolution(editor, convolution, weights, scales[convolution.input_name], rules)
    _write_activations(editor, placement, scales, rules)
    dense_writer, table_writer = DenseWriter(editor, rules), TableWriter(editor)
    for name, layer in layers.items():
        if isinstance(layer, EmbeddingTable) and forms[name] != Form.FLOAT:
            table_writer.write(layer, weights_of(name), forms[name])
        elif forms[name] == Form.WEIGHTS:
            _write_weights_only(editor, layer, WIDE if plan.format == "int4" else rules.weights)
        elif isinstance(layer, Dense) and forms[name] == Form.INT4:
            dense_writer.write_int4(layer, weights_of(name))
        elif isinstance(layer, Dense) and forms[name] == Form.STATIC:
            weights, rows = weights_of(name), layer.input_name
            input_plan = plan.tensors[balanced_name(rows) if weights.input_map else rows]
            dense_writer.write_static(layer, weights, input_plan)
        elif forms[name] in (Form.DYNAMIC, Form.PER_TOKEN):
            dense_writer.write_dynamic(layer, weights_of(name), forms[name])
    in_float = {*plan.float_nodes, *(name for name, form in forms.items() if form == Form.FLOAT)}
    if not rules.fuses_epilogues:
        add_float_barriers(editor, [node for node in model.graph if node.name in in_float])
    RemoveUnusedNodesPass()(model)
    return model


def _write_convolution(
    editor: Editor, layer: Convolution, weights: LayerWeights, input_plan: TensorPlan, rules: Rules
) -> None:
    weights, write_bias = with_bias(editor, layer, weights, input_plan.scale, rules)
    node, levels, stem = layer.node, layer.from_matrix(weights.levels), f"{layer.name}/weight"
    node.resize_inputs(3)
    node.replace_input_with(1, dequantized_constant(editor, node, levels, weights.scales, 0, stem))
    node.replace_input_with(2, write_bias())


def _write_weights_only(editor: Editor, layer: Layer, width: Width) -> None:
    axis = layer.output_axis
    by_channel = np.moveaxis(layer.weights, axis, -1)
    rounded = round_to_nearest(by_channel.reshape(1, -1, by_channel.shape[-1]), width)
    levels = np.moveaxis(rounded.levels.reshape(by_channel.shape), -1, axis)
    stem = f"{layer.name}/weight"
    value = dequantized_constant(editor, layer.node, levels, rounded.scales.ravel(), axis, stem)
    layer.node.replace_input_with(1, value)


def _write_activations(
    editor: Editor, placement: Placement, scales: Mapping[str, TensorPlan], rules: Rules
) -> None:
    integer = set(placement.nodes)
    planned = {value: scales[name_of(value)] for value in placement.tensors}
    for node in placement.nodes:
        source = data_inputs(node)[0]
        if is_op(node, *CLAMPS) and source not in planned and not rules.fuses_epilogues:
            # The runtime drops a clamp only where the range makes it needless.
            own = planned[node.outputs[0]]
            if not _range_implies(node, own):
                planned[source] = own

    for value, plan in planned.items():
        pair = quantize_pair(editor, value, plan, rules, name_of(value))
        writer, restored = value.producer(), pair[-1].outputs[0]
        if writer is not None and writer in integer:
            writer.append(pair)
            take_over(value, restored, pair[0])
            if is_op(writer, "Clip") and _range_implies(writer, plan):
                pair[0].replace_input_with(0, writer.inputs[0])
            else:
                pair[0].meta[ONLY_ROUNDS] = True
            continue
        # Float nodes go on reading the float tensor.
        if writer is None:
            editor.model.graph[0].prepend(pair)
        else:
            writer.append(pair)
        for use in value.uses():
            if use.node in integer and (use.idx == 0 or value in data_inputs(use.node)[1:]):
                use.node.replace_input_with(use.idx, restored)


def _range_implies(clamp: ir.Node, plan: TensorPlan) -> bool:
    """Whether quantizing to this range gives the same levels with and without the clamp."""
    if is_op(clamp, "Relu"):
        return plan.zero_point == 0
    low, high = plan.range
    for index, sign, end in ((1, -1, low), (2, 1, high)):
        if input_at(clamp, index) is not None:
            bound = constant_of(clamp.inputs[index])
            if bound is None or sign * (end - bound.item()) >= plan.scale / 2:
                return False
    return True
