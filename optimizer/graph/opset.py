"""Raises a model's opset with ONNX's converter, and corrects what the converter gets wrong."""

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.names import tidy
from fusewright.optimizer.graph.query import attribute, constant_of, is_op, name_of, standard_opset
from fusewright.optimizer.graph.shapes import Shapes

# Per-channel QuantizeLinear and DequantizeLinear begin here.
MIN_OPSET = 13
_MAX_CONVERTED_SIZE = 128
# ONNX Runtime writes these among the standard ops at any opset, and the converter refuses them.
_EARLY_OPS = ("LayerNormalization", "SimplifiedLayerNormalization")
_ASIDE = "fusewright.aside"


def raise_opset(model: ir.Model, target: int) -> None:
    """Give the model a new graph, at the target opset."""
    original = standard_opset(model) or target
    Shapes(model).annotate()
    weights = _set_weights_aside(model.graph)
    _move_early_ops(model, "", _ASIDE)
    # Tensors in attributes and bodies would come back from the converter without their folder.
    proto = ir.serde.serialize_model(ir.external_data.load_to_model(model))
    _blur_declarations(proto.graph)
    converted = ir.serde.deserialize_model(onnx.version_converter.convert_version(proto, target))
    _move_early_ops(converted, _ASIDE, "")
    _put_weights_back(converted.graph, weights)
    _restore_declarations(model.graph, converted.graph)
    if original < 11:
        _keep_resize_sampling(converted, may_shrink=original == 10)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", target)])
    model.graph, model.ir_version = converted.graph, max(model.ir_version, needed)
    tidy(model)


def _move_early_ops(model: ir.Model, source: str, target: str) -> None:
    for node in model.graph.all_nodes():
        if node.domain == source and node.op_type in _EARLY_OPS:
            node.domain = target
            model.opset_imports.setdefault(target, 1)
    if source:
        model.opset_imports.pop(source, None)


def _set_weights_aside(graph: ir.Graph) -> dict[str, ir.TensorProtocol]:
    """Turn weights into inputs: the converter copies all it gets, and cannot take over 2 GB."""
    weights = {}
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if tensor is None or value.is_graph_input():
            continue
        if tensor.size > _MAX_CONVERTED_SIZE or isinstance(tensor, ir.ExternalTensor):
            weights[name] = tensor
            graph.inputs.append(graph.initializers.pop(name))
    return weights


def _blur_declarations(graph: onnx.GraphProto) -> None:
    """The converter refuses what the runtime lets pass: sizes of -1, and stale output shapes."""
    for value in graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value < 0:
                dim.Clear()
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _put_weights_back(graph: ir.Graph, weights: dict[str, ir.TensorProtocol]) -> None:
    inputs = list(graph.inputs)
    graph.inputs.clear()
    for value in inputs:
        if value.name in weights:
            value.const_value = weights[value.name]
            graph.register_initializer(value)
        else:
            graph.inputs.append(value)


def _restore_declarations(original: ir.Graph, converted: ir.Graph) -> None:
    """The converter drops metadata, and overwrites output shapes with those that it infers."""
    converted.doc_string = original.doc_string
    converted.metadata_props.update(original.metadata_props)
    declared = {name_of(value): value for value in (*original.inputs, *original.outputs)}
    for value in (*converted.inputs, *converted.outputs):
        if before := declared.get(name_of(value)):
            value.type, value.shape, value.doc_string = before.type, before.shape, before.doc_string
            value.metadata_props.update(before.metadata_props)


def _keep_resize_sampling(model: ir.Model, may_shrink: bool) -> None:
    """Upsample and the first Resize sample from the corner; later ones default to the centre."""
    editor = Editor(model)
    for node in [node for node in model.graph.all_nodes() if is_op(node, "Resize")]:
        node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
        node.attributes.add(ir.AttrString("nearest_mode", "floor"))
        if may_shrink and attribute(node, "mode", "nearest") == "nearest":
            _round_up_where_shrinking(editor, node)


def _round_up_where_shrinking(editor: Editor, resize: ir.Node) -> None:
    """Opset 10 rounds by each axis's scale. Where axes may differ, that now takes two Resizes."""
    image, roi, scales = resize.inputs[:3]
    known, round_up = constant_of(scales), ir.AttrString("nearest_mode", "ceil")
    if known is not None and (known <= 1).all():
        resize.attributes.add(round_up)
    elif known is None or (known < 1).any():
        one = editor.constant(np.float32(1), "one")
        down, up = (
            editor.insert_before(resize, op_type, [scales, one], f"{resize.name}_{op_type}")
            for op_type in ("Min", "Max")
        )
        attributes = {**resize.attributes, "nearest_mode": round_up}
        stem = f"{resize.name}_down"
        shrunk = editor.insert_before(resize, "Resize", [image, roi, down], stem, attributes)
        resize.replace_input_with(0, shrunk)
        resize.replace_input_with(2, up)
