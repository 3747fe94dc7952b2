"""Tidies a model that arrives quantized, and leaves it in Q/DQ form.

    Quantize(Dequantize(q))     =  q                         on the same grid
    Transpose(Dequantize(w, a)) =  Dequantize(w transposed)  with the axis a moved along

Dequantize(Quantize(x)) rounds x, so that pair is never needless.
"""

import onnx_ir as ir

from optimizer.fusion.expressions import made_by
from optimizer.fusion.quantized import quantized_at
from optimizer.fusion.rewriter import Rewriter
from optimizer.fusion.rule import DeclinedError, Rule
from optimizer.fusion.rules.layout import permutation_of
from optimizer.graph.query import constant_of, required_input, sole_consumer


def _needless_pair(rewriter: Rewriter, node: ir.Node) -> bool:
    dequantize = made_by(node.inputs[0], "DequantizeLinear")
    if dequantize is None:
        return False
    before = quantized_at(dequantize)
    if not before.same_grid(quantized_at(node)) or not before.scale.all():
        raise DeclinedError("it moves the values to another scale, zero point or type")
    rewriter.replace(node.outputs[0], before.integers)
    return True


def _transpose_weights(rewriter: Rewriter, node: ir.Node) -> bool:
    dequantize = made_by(node.inputs[0], "DequantizeLinear")
    weight = constant_of(dequantize.inputs[0]) if dequantize else None
    permutation = permutation_of(rewriter, node)
    if dequantize is None or weight is None or permutation is None:
        return False
    before = quantized_at(dequantize)
    if not (sole_consumer(before.integers) and sole_consumer(required_input(node, 0))):
        raise DeclinedError("the weights are also needed as they are")
    moved = rewriter.constant(node, weight.transpose(permutation), f"{node.name}_weight")
    axis = {} if before.axis is None else {"axis": permutation.index(before.axis % weight.ndim)}
    rewriter.substitute(node, "DequantizeLinear", moved, *dequantize.inputs[1:], **axis)
    return True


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
