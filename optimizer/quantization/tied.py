"""Weights that several nodes share, such as an embedding table that is also the last MatMul's.

The search sees each layer with weights of its own. The written model stores them once again.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import attribute, constant_of, is_op, made_by, name_of

# Smaller constants cost few bytes, and float32 readers keep their exact values.
_FEWEST_WEIGHTS = 1024


def untied(model: ir.Model) -> ir.Model:
    """A copy in which a product with a transposed constant has constant weights, so is a layer."""
    model = model.clone()
    editor = Editor(model)
    for node in model.graph:
        turn = made_by(node.inputs[1], "Transpose") if is_op(node, "Gemm", "MatMul") else None
        array = constant_of(turn.inputs[0]) if turn else None
        if turn and array is not None and array.ndim == 2 and array.dtype == np.float32:
            weights = array.transpose(attribute(turn, "perm"))
            node.replace_input_with(1, editor.constant(weights, f"{node.name}/untied"))
    RemoveUnusedNodesPass()(model)
    return model.clone()


def store_once(model: ir.Model) -> ir.Model:
    """Of equal weights the narrowest copy stays. The others are cast or transposed from it."""
    editor = Editor(model)
    arrays = {v: a for v in model.graph.initializers.values() if (a := _weights(v)) is not None}
    start = model.graph[0]
    stored: list[ir.Value] = []
    for value in sorted(arrays, key=lambda each: arrays[each].itemsize):
        array = arrays[value]
        same = next((each for each in stored if _rounds_to(array, arrays[each])), None)
        source = same or next((each for each in stored if _rounds_to(array.T, arrays[each])), None)
        if source is None:
            stored.append(value)
            continue
        stem = f"{name_of(value)}/shared"
        if value.dtype is not None and source.dtype != value.dtype:
            source = editor.insert_before(start, "Cast", [source], stem, {"to": value.dtype.value})
        if same is None:
            source = editor.insert_before(start, "Transpose", [source], stem)
        value.replace_all_uses_with(source)
        del model.graph.initializers[name_of(value)]
    return model


def _weights(value: ir.Value) -> NDArray[Any] | None:
    """Not the scales of integer weights, which a runtime needs as constants."""
    is_float = value.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
    is_scale = any(is_op(reader, "DequantizeLinear") for reader in value.consumers())
    array = constant_of(value) if is_float and not is_scale else None
    if array is None or value.is_graph_output():
        return None
    return array if array.ndim > 1 and array.size >= _FEWEST_WEIGHTS else None


@np.errstate(over="ignore")
def _rounds_to(array: NDArray[Any], stored: NDArray[Any]) -> bool:
    # The first row tells most pairs apart at once.
    return array.shape == stored.shape and all(
        np.array_equal(array[rows].astype(stored.dtype), stored[rows])
        for rows in (slice(1), slice(None))
    )
