"""The pieces that Q/DQ graphs are made of."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.editor import Editor, Emitter
from fusewright.optimizer.graph.layers import Floats, Layer
from fusewright.optimizer.quantization.plan import MIDDLE, TensorPlan
from fusewright.optimizer.quantization.rules import Activations, Rules
from fusewright.optimizer.quantization.weights import LayerWeights


def quantize_pair(
    editor: Editor, value: ir.Value, plan: TensorPlan, rules: Rules, stem: str
) -> list[ir.Node]:
    """A QuantizeLinear of the value and its DequantizeLinear, in no graph yet."""
    is_unsigned = rules.activations is Activations.UINT8
    zero_point = np.uint8(plan.zero_point) if is_unsigned else np.int8(plan.zero_point - MIDDLE)
    parameters = [
        editor.constant(np.float32(plan.scale), f"{stem}/scale"),
        editor.constant(zero_point, f"{stem}/zero_point"),
    ]
    quantize = editor.node("QuantizeLinear", [value, *parameters], f"{stem}/quantize")
    inputs = [quantize.outputs[0], *parameters]
    return [quantize, editor.node("DequantizeLinear", inputs, f"{stem}/dequantize")]


def dequantized_constant(
    editor: Editor, reader: ir.Node, levels: NDArray[Any], scales: Floats, axis: int, stem: str
) -> ir.Value:
    """Symmetric integers, dequantized just ahead of their reader.

    There is a scale for each index of `axis`, or, given in a matrix, for each block along it.
    """
    blocks = {"block_size": levels.shape[axis] // scales.shape[axis]} if scales.ndim > 1 else {}
    inputs = [
        editor.constant(levels, stem),
        editor.constant(scales, f"{stem}_scale"),
        editor.constant(np.zeros(scales.shape, levels.dtype), f"{stem}_zero_point"),
    ]
    return editor.insert_before(
        reader, "DequantizeLinear", inputs, f"{stem}_dequantize", {"axis": axis, **blocks}
    )


def restored_on_loading(emit: Emitter, levels: NDArray[np.int8], scales: Floats) -> ir.Value:
    """ONNX Runtime folds a Cast and a Mul, but would run a DequantizeLinear on every call."""
    widened = emit("Cast", emit.constant(levels, "weight"), to=ir.DataType.FLOAT.value)
    return emit("Mul", widened, emit.constant(scales, "weight_scale"))


def with_bias(
    editor: Editor, layer: Layer, weights: LayerWeights, input_scale: float, rules: Rules
) -> tuple[LayerWeights, Callable[[], ir.Value]]:
    """The weights to write beside the bias, and what writes the bias in the target's type."""
    stem = f"{layer.name}/bias"
    if rules.fuses_epilogues:
        return weights, lambda: editor.constant(weights.bias.astype(np.float32), stem)
    fitted, levels = weights.with_integer_bias(input_scale)
    scales = fitted.scales * np.float32(input_scale)
    return fitted, lambda: dequantized_constant(editor, layer.node, levels, scales, 0, stem)
