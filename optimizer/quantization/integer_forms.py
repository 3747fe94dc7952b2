"""Spells ops that ONNX Runtime has no integer kernel for with ops that it has one for.

    HardSigmoid(x, a, b)  =  a * clip(x + b / a, 0, 1 / a)
    HardSwish(x)          =  x * HardSigmoid(x, 1/6, 1/2)
    ReduceMean(x)         =  GlobalAveragePool(x)            over all spatial axes
    x / c,  x - c         =  x * (1 / c),  x + (-c)          for a number c
    ConvTranspose(x)      =  Conv(x), interleaved            as in `graph/phases.py`

The clip is the range of the Add's QuantizeLinear, and the factor `a` is in the scale of its
DequantizeLinear, so a HardSigmoid costs one integer Add. A number is stored as a scale, and so
is exact.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.calibration.ranges import STEPS
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.phases import Phases
from fusewright.optimizer.graph.qdq import DEQUANTIZE, ONLY_ROUNDS, QUANTIZE, quantized_at
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    constant_shape,
    input_at,
    is_op,
    known_rank,
    made_by,
    name_of,
    producer_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.quantization.plan import MIN_SCALE

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def has_integer_form(node: ir.Node) -> bool:
    is_rising = is_op(node, "HardSigmoid") and attribute(node, "alpha", 0.2) > 0
    is_mean = is_op(node, "ReduceMean") and is_global_mean(node)
    return is_rising or is_mean or is_op(node, "HardSwish") or number_in(node) is not None


def is_global_mean(node: ir.Node) -> bool:
    if not is_op(node, "ReduceMean"):
        return is_op(node, "GlobalAveragePool")
    rank = known_rank(node.inputs[0]) or 0
    axes = attribute(node, "axes", constant_of(input_at(node, 1)))
    if axes is None or rank < 3:
        return False
    return sorted(axis % rank for axis in axes) == list(range(2, rank))


def number_in(node: ir.Node) -> float | None:
    """What an arithmetic op adds or multiplies by, if its second operand is a single number."""
    array = constant_of(node.inputs[1]) if is_op(node, *_ARITHMETIC) else None
    if array is None or array.size != 1 or not MIN_SCALE < abs(array.item()) < 1 / MIN_SCALE:
        return None
    number = float(array.item())
    return -number if is_op(node, "Sub") else 1 / number if is_op(node, "Div") else number


def write_integer_forms(
    editor: Editor, nodes: Iterable[ir.Node], phases: Mapping[ir.Node, Phases]
) -> None:
    """Of the nodes of a placement, once their Q/DQ pairs stand."""
    for node in nodes:
        restore = made_by(node.inputs[0], DEQUANTIZE)
        if restore is None:
            continue
        levels = quantized_at(restore, any_width=True).zero_point.dtype
        if node in phases:
            phases[node].rewrite(editor, node, _levels_after(node))
        elif is_op(node, "HardSwish"):
            _write_hard_swish(editor, node, levels)
        elif is_op(node, "HardSigmoid"):
            _write_hard_sigmoid(editor, node, levels)
        elif is_op(node, "ReduceMean"):
            _write_mean(editor, node)
        elif (number := number_in(node)) is not None:
            shape = constant_shape(node.inputs[1]) or ()
            op_type = "Add" if is_op(node, "Add", "Sub") else "Mul"
            _turn_into(node, op_type, _stored(editor, node, number, levels, shape))


def _levels_after(node: ir.Node) -> ir.Value:
    """Those of its result, or of the clamp that alone reads that."""
    readers = [reader for reader in node.outputs[0].consumers() if reader.outputs[0].uses()]
    return readers[0].outputs[0] if is_op(readers[0], QUANTIZE) else _levels_after(readers[0])


def _write_mean(editor: Editor, node: ir.Node) -> None:
    if not attribute(node, "keepdims", 1):
        levels = _levels_after(node)
        editor.insert_after(levels, "Flatten", [], f"{name_of(node)}/flatten")
        for pooled in (node.outputs[0], required_input(producer_of(levels), 0)):
            pooled.name, pooled.shape = editor.fresh_name(f"{name_of(node)}/pooled"), None
    _turn_into(node, "GlobalAveragePool")


def _write_hard_swish(editor: Editor, node: ir.Node, levels: np.dtype) -> None:
    stem = f"{name_of(node)}/gate"
    lowest = editor.constant(np.array(np.iinfo(levels).min, levels), f"{stem}/zero_point")
    gate = editor.insert_before(
        node, "Add", [node.inputs[0], _stored(editor, node, 3, levels)], stem
    )
    for op_type, top in ((QUANTIZE, 6), (DEQUANTIZE, 1)):
        scale = editor.constant(np.float32(top / STEPS), f"{stem}/scale")
        gate = editor.insert_before(node, op_type, [gate, scale, lowest], stem)
    _turn_into(node, "Mul", gate)


def _write_hard_sigmoid(editor: Editor, node: ir.Node, levels: np.dtype) -> None:
    """Left in float where its range, which a Concat may have widened, would not clip."""
    quantize = sole_consumer(node.outputs[0])
    if quantize is None or not is_op(quantize, QUANTIZE):
        return
    grid = quantized_at(quantize, any_width=True)
    if grid.zero_point != np.iinfo(levels).min or grid.scale * (STEPS - 0.5) > 1:
        return
    slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    scale = editor.constant(np.float32(grid.scale / slope), f"{name_of(node)}/scale")
    quantize.replace_input_with(1, scale)
    quantize.meta.pop(ONLY_ROUNDS, None)
    _turn_into(node, "Add", _stored(editor, node, offset / slope, levels))


def _stored(
    editor: Editor, reader: ir.Node, number: float, levels: np.dtype, shape: tuple[int, ...] = ()
) -> ir.Value:
    """The number, dequantized just ahead of its reader."""
    stem = f"{name_of(reader)}/number"
    level = np.full(shape, 1 + math.copysign(bool(number), number), levels)
    parts = (level, np.float32(abs(number) or 1), np.ones((), levels))
    return editor.insert_before(reader, DEQUANTIZE, [editor.constant(p, stem) for p in parts], stem)


def _turn_into(node: ir.Node, op_type: str, *others: ir.Value) -> None:
    inputs = [required_input(node, 0), *others]
    node.op_type = op_type
    node.attributes.clear()
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)
