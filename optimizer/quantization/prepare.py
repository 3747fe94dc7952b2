"""Brings the layers of a fused model into the one form that the quantizer reads: float32 weights.

Float16 layers are widened, with Casts at the edges of each run of them, so that the model's inputs
and outputs keep their types. Weights that are stored as integers but multiply a float input are
dequantized, and so are those of ConvInteger and MatMulNBits. Other layers whose input is quantized
already stay so, in the forms that we write ourselves.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.unquantize import unquantized, weight_bits
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.extract import isolate
from fusewright.optimizer.graph.float16 import FLOAT16, FLOAT32, converted, retype
from fusewright.optimizer.graph.layers import LAYER_OPS
from fusewright.optimizer.graph.phases import spell_out_pads
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_constant,
    is_op,
    made_by,
)
from fusewright.optimizer.graph.unused import remove_unused
from fusewright.optimizer.quantization.placement import WEIGHTLESS_INT8_OPS
from fusewright.optimizer.quantization.plan import Format, PlanFile
from fusewright.optimizer.runtimes.tap import open_model


def with_float32_weights(
    model: ir.Model, scratch: Path, stored: PlanFile | None = None, lossy_format: Format = "int8"
) -> ir.Model:
    """A quantized layer stays as it is if the stored plan lacks it, or INT4 would not shrink it."""
    plans = [plan for plan in (stored.portable, stored.native) if plan] if stored else []

    def is_wanted(node: ir.Node) -> bool:
        if stored:
            return any(node.name in plan.layers for plan in plans)
        return lossy_format != "int4" or weight_bits(node) > 4

    model = unquantized(model, scratch, is_wanted)
    editor = Editor(model)
    for node in list(model.graph):
        if is_op(node, *LAYER_OPS) and not made_by(node.inputs[0], "DequantizeLinear"):
            _dequantize_weights(editor, node, scratch)
            _split_off_addend(editor, node)
            spell_out_pads(node)
        elif is_op(node, "AveragePool") and set(attribute(node, "dilations", ())) == {1}:
            del node.attributes["dilations"]  # The runtime's integer kernel refuses even these.
    _widen_float16(editor)
    remove_unused(model)
    # The body of a removed node still counts as a reader here, but would not in a copy.
    return model.clone()


def _dequantize_weights(editor: Editor, node: ir.Node, scratch: Path) -> None:
    for index, value in enumerate(node.inputs[1:], start=1):
        chain = _constant_chain(value)
        if chain:
            session = open_model(isolate(editor.model, chain), scratch, optimize=False)
            (array,) = session.run({}).values()
            node.replace_input_with(index, editor.constant(array, f"{node.name}/float_weight"))


def _split_off_addend(editor: Editor, node: ir.Node) -> None:
    """A Gemm's C that is no bias, since it varies by row or by run, becomes an Add after it."""
    addend = input_at(node, 2)
    if not is_op(node, "Gemm") or addend is None or attribute(node, "beta", 1.0) != 1:
        return
    array = constant_of(addend)
    if not is_constant(node.inputs[1]) or (array is not None and array.shape[:-1] in ((), (1,))):
        return
    node.resize_inputs(2)
    editor.insert_after(node.outputs[0], "Add", [addend], f"{node.name}/addend")


def _constant_chain(value: ir.Value | None) -> list[ir.Node]:
    """The nodes from a constant's DequantizeLinear to this value, if that is how it is made."""
    chain: list[ir.Node] = []
    while value is not None and (writer := value.producer()) is not None:
        only_converts = is_op(
            writer, "Cast", "DequantizeLinear", "QuantizeLinear", "Reshape", "Transpose"
        )
        if not only_converts or not all(
            other is None or is_constant(other) for other in writer.inputs[1:]
        ):
            return []
        chain.insert(0, writer)
        value = writer.inputs[0]
    return chain if is_constant(value) else []


def _widen_float16(editor: Editor) -> None:
    wide: dict[ir.Value, ir.Value] = {}
    for node in list(editor.model.graph):
        weights = constant_of(node.inputs[1]) if is_op(node, *LAYER_OPS) else None
        is_layer = weights is not None and weights.dtype == np.float16
        follows_one = is_op(node, "Clip", *WEIGHTLESS_INT8_OPS) and any(
            v in wide for v in node.inputs
        )
        is_typed = all(value is None or value.dtype is not None for value in node.inputs)
        if not ((is_layer or (follows_one and is_typed)) and len(node.outputs) == 1):
            continue
        for index, value in enumerate(node.inputs):
            if value is not None and (is_layer or value.dtype == FLOAT16):
                widened = wide.get(value) or converted(editor, value, node, FLOAT32)
                node.replace_input_with(index, widened)
        result = node.outputs[0]
        result.dtype = FLOAT16  # It may be untyped.
        wide[retype(editor, result, FLOAT32)] = result
