"""Tidies a model that arrives quantized, and leaves it in Q/DQ form.

    Quantize(Dequantize(q))     =  q                         on the same grid
    Transpose(Dequantize(w, a)) =  Dequantize(w transposed)  with the axis a moved along

Dequantize(Quantize(x)) rounds x, so that pair is never needless. Only as a repair of the float
model is Dequantize(w) spelled out, as (Cast(w) - zero_point) * scale.
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.rules.layout import permutation_of
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.qdq import quantized_at
from fusewright.optimizer.graph.query import constant_of, made_by, required_input, sole_consumer


def _needless_pair(rewriter: Rewriter, node: ir.Node) -> bool:
    dequantize = made_by(node.inputs[0], "DequantizeLinear")
    if dequantize is None:
        return False
    before = quantized_at(dequantize)
    if not before.same_grid(quantized_at(node)) or not before.scale.all():
        raise DeclinedError("it moves the values to another scale, zero point or type")
    rewriter.replace(node.outputs[0], before.levels)
    return True


def _transpose_weights(rewriter: Rewriter, node: ir.Node) -> bool:
    dequantize = made_by(node.inputs[0], "DequantizeLinear")
    weight = constant_of(dequantize.inputs[0]) if dequantize else None
    permutation = permutation_of(rewriter, node)
    if dequantize is None or weight is None or permutation is None:
        return False
    before = quantized_at(dequantize)
    if not (sole_consumer(before.levels) and sole_consumer(required_input(node, 0))):
        raise DeclinedError("the weights are also needed as they are")
    moved = rewriter.constant(node, weight.transpose(permutation), f"{node.name}_weight")
    axis = {} if before.axis is None else {"axis": permutation.index(before.axis % weight.ndim)}
    rewriter.substitute(node, "DequantizeLinear", moved, *dequantize.inputs[1:], **axis)
    return True


def _dequantize_in_float(rewriter: Rewriter, node: ir.Node) -> bool:
    """The runtime folds these ops as it loads the model, and then runs the layer in float."""
    weight = constant_of(node.inputs[0])
    if weight is None or weight.ndim < 2:
        return False
    w = quantized_at(node)
    zero_point, scale = (
        rewriter.constant(node, array.astype(np.float32), f"{node.name}_constant")
        for array in w.against(weight.ndim)[::-1]
    )
    steps = rewriter.emit(node, "Cast", w.levels, to=ir.DataType.FLOAT)
    rewriter.substitute(node, "Mul", rewriter.emit(node, "Sub", steps, zero_point), scale)
    return True


DEQUANTIZE_IN_FLOAT = Rule(
    "dequantize-in-float",
    "Weights dequantized by plain arithmetic, where the runtime's integer kernels are wrong",
    ("DequantizeLinear",),
    _dequantize_in_float,
)
RULES = (
    Rule(
        "needless-requantize",
        "DequantizeLinear and QuantizeLinear on the same grid removed",
        ("QuantizeLinear",),
        _needless_pair,
    ),
    Rule(
        "transpose-quantized-weights",
        "Transpose folded into quantized weights",
        ("Transpose",),
        _transpose_weights,
    ),
)
