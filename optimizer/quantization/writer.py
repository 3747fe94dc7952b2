"""Turns a plan into a Q/DQ graph by a target's rules."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor, take_over
from fusewright.optimizer.graph.layers import (
    Convolution,
    Dense,
    EmbeddingTable,
    Layer,
    Recurrent,
    TransposedConvolution,
    every_layer,
)
from fusewright.optimizer.graph.qdq import ONLY_ROUNDS
from fusewright.optimizer.graph.query import constant_of, graph_of, input_at, is_op, name_of
from fusewright.optimizer.graph.unused import remove_unused
from fusewright.optimizer.quantization import recurrent
from fusewright.optimizer.quantization.dense import DenseWriter
from fusewright.optimizer.quantization.float_barrier import add_float_barriers
from fusewright.optimizer.quantization.gated_channels import with_even_channels
from fusewright.optimizer.quantization.integer_forms import write_integer_forms
from fusewright.optimizer.quantization.placement import (
    CLAMPS,
    Placement,
    data_inputs,
    place,
    shared_scales,
)
from fusewright.optimizer.quantization.plan import FLOAT, Form, Plan, TensorPlan, balanced_name
from fusewright.optimizer.quantization.qdq import (
    dequantized_constant,
    quantize_pair,
    restored_on_loading,
    with_bias,
)
from fusewright.optimizer.quantization.rules import Rules
from fusewright.optimizer.quantization.tables import write_table
from fusewright.optimizer.quantization.weights import LayerWeights


def write_qdq(
    model: ir.Model, plan: Plan, weights_of: Callable[[str], LayerWeights], rules: Rules
) -> ir.Model:
    """A quantized copy of the model. Every tensor that is left keeps its name."""
    model = model.clone()
    editor = Editor(model)
    layers = every_layer(model)
    forms = {name: plan.layers.get(name, FLOAT) for name in layers}
    convolutions = [
        layer
        for name, layer in layers.items()
        if isinstance(layer, Convolution) and forms[name].precision == Form.STATIC
    ]
    plan, weights_of = with_even_channels(editor, convolutions, plan, weights_of, rules)
    placement = place(model, convolutions, plan.float_nodes, rules, plan.integer_gates)
    phases = {x.node: x.phases for x in convolutions if isinstance(x, TransposedConvolution)}
    scales = shared_scales(placement, plan.tensors, rules)

    for convolution in convolutions:
        weights = weights_of(convolution.name)
        _write_convolution(editor, convolution, weights, scales[convolution.input_name], rules)
    _write_activations(editor, placement, scales, rules)
    write_integer_forms(editor, placement.nodes, phases)
    dense_writer = DenseWriter(editor, rules)
    for name, layer in layers.items():
        form = forms[name].precision
        if form == Form.FLOAT:
            continue
        if isinstance(layer, Recurrent) and form == Form.WEIGHTS:
            recurrent.write_stored(editor, layer)
        elif isinstance(layer, Recurrent):
            recurrent.write_dynamic(editor, layer)
        elif isinstance(layer, EmbeddingTable):
            write_table(editor, layer, weights_of(name), form)
        elif form == Form.WEIGHTS:
            is_dequantized = has_dequantizer(layer, plan, rules) and rules.fuses_stored_bytes
            _write_weights_only(editor, layer, weights_of(name), is_dequantized)
        elif form in (Form.DYNAMIC, Form.PER_TOKEN):
            dense_writer.write_dynamic(layer, weights_of(name), form)
        elif isinstance(layer, Dense) and form == Form.STATIC:
            weights, rows = weights_of(name), layer.input_name
            input_plan = plan.tensors[balanced_name(rows) if weights.input_map else rows]
            dense_writer.write_static(layer, weights, input_plan)
        elif isinstance(layer, Dense) and has_dequantizer(layer, plan, rules):
            dense_writer.write_int4(layer, weights_of(name), plan.compact_blocks)
        elif isinstance(layer, Dense):
            dense_writer.write_blockwise(layer, weights_of(name))
    in_float = {*plan.float_nodes, *(n for n, form in forms.items() if form.computes_in_float)}
    if not rules.fuses_epilogues:
        add_float_barriers(editor, [n for n in model.graph.all_nodes() if n.name in in_float])
    remove_unused(model)
    return model


def has_dequantizer(layer: Layer, plan: Plan, rules: Rules) -> bool:
    """Whether a form that quantizes only weights has them behind a DequantizeLinear.

    That is the standard's way, which other compilers need and `int4` keeps to. But within a body,
    ONNX Runtime fails to load it.
    """
    return not rules.runtime_ops or (plan.format == "int4" and not layer.within)


def _write_convolution(
    editor: Editor, layer: Convolution, weights: LayerWeights, input_plan: TensorPlan, rules: Rules
) -> None:
    weights, write_bias = with_bias(editor, layer, weights, input_plan.scale, rules)
    node, levels, stem = layer.node, layer.from_matrix(weights.levels), f"{layer.name}/weight"
    node.resize_inputs(3)
    node.replace_input_with(1, dequantized_constant(editor, node, levels, weights.scales, 0, stem))
    node.replace_input_with(2, write_bias())


def _write_weights_only(
    editor: Editor, layer: Layer, weights: LayerWeights, dequantized: bool
) -> None:
    axis, node, scales = layer.output_axis, layer.node, weights.scales
    others = [size for at, size in enumerate(layer.shape) if at != axis]
    levels = np.moveaxis(weights.levels.reshape(*others, -1), -1, axis)
    if dequantized:
        value = dequantized_constant(editor, node, levels, scales, axis, f"{layer.name}/weight")
    else:
        along_axis = scales.reshape(-1, *[1] * (levels.ndim - axis - 1))
        value = restored_on_loading(editor.ahead_of(node, layer.name), levels, along_axis)
    node.replace_input_with(1, value)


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
        writer = value.producer()
        if writer is not None and writer in integer:
            pair = quantize_pair(editor, value, plan, rules, name_of(value))
            writer.append(pair)
            take_over(value, pair[-1].outputs[0], pair[0])
            if is_op(writer, "Clip") and _range_implies(writer, plan):
                pair[0].replace_input_with(0, writer.inputs[0])
            else:
                pair[0].meta[ONLY_ROUNDS] = True
            source, done = pair[-1].outputs[0], {graph_of(writer): pair[-1].outputs[0]}
        else:  # Float nodes go on reading the float tensor.
            source, done = value, {}
        for use in source.uses():
            if use.node in integer and (use.idx == 0 or source in data_inputs(use.node)[1:]):
                # The runtime matches no pattern across the edge of a body, so each has its pair.
                if (graph := graph_of(use.node)) not in done:
                    pair = quantize_pair(editor, source, plan, rules, name_of(source))
                    if writer is not None and writer.graph is graph:
                        writer.append(pair)
                    else:
                        graph[0].prepend(pair)
                    done[graph] = pair[-1].outputs[0]
                use.node.replace_input_with(use.idx, done[graph])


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
