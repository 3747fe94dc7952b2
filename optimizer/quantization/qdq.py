"""The pieces that Q/DQ graphs are made of."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from optimizer.calibration.moments import Floats
from optimizer.graph.editor import Editor
from optimizer.quantization.plan import TensorPlan


def quantize_pair(editor: Editor, value: ir.Value, plan: TensorPlan, stem: str) -> list[ir.Node]:
    """A QuantizeLinear of the value and its DequantizeLinear, in no graph yet."""
    parameters = [
        editor.constant(np.float32(plan.scale), f"{stem}/scale"),
        editor.constant(np.uint8(plan.zero_point), f"{stem}/zero_point"),
    ]
    quantize = editor.node("QuantizeLinear", [value, *parameters], f"{stem}/quantize")
    inputs = [quantize.outputs[0], *parameters]
    return [quantize, editor.node("DequantizeLinear", inputs, f"{stem}/dequantize")]


def dequantized_constant(
    editor: Editor, reader: ir.Node, levels: NDArray[Any], scales: Floats, axis: int, stem: str
) -> ir.Value:
    """Symmetric integers with a scale per channel, dequantized just ahead of their reader."""
    inputs = [
        editor.constant(levels, stem),
        editor.constant(scales, f"{stem}_scale"),
        editor.constant(np.zeros(scales.shape, levels.dtype), f"{stem}_zero_point"),
    ]
    return editor.insert_before(
        reader, "DequantizeLinear", inputs, f"{stem}_dequantize", {"axis": axis}
    )


def take_over(old: ir.Value, new: ir.Value, source: ir.Node | None = None) -> None:
    """Give `new` the name of `old` and its readers, except `source`, from which `new` derives.

    Keeping the name keeps graph outputs, and lets a tensor be compared with the float model's.
    """
    for use in old.uses():
        if use.node is not source:
            use.node.replace_input_with(use.idx, new)
    outputs = old.graph.outputs if isinstance(old.graph, ir.Graph) else []
    for index in [index for index, value in enumerate(outputs) if value is old]:
        outputs[index] = new
    old.name, new.name = new.name, old.name
    new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
