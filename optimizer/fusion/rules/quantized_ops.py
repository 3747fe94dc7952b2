"""ONNX Runtime's quantized ops, made the forms that the quantizer writes and lowering reads.

    QLinearOp(x, ...)            =  Quantize(Op(Dequantize(x), ...))
    DynamicQuantizeMatMul(x, w)  =  Cast(MatMulInteger(DynamicQuantize(x), w)) * scales

A value may then round the other way, and later layers make more of that than the lossless check
allows. So these rules serve only candidates, which are judged against the upload. Left alone:
channels-last ops, and QLinearSoftmax, whose table gives other results than a Softmax.
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.rules.fused_attention import attend_to_self, check_spellable
from fusewright.optimizer.fusion.rules.fused_ops import embed
from fusewright.optimizer.fusion.spelling import Spelling, inputs_of, required_constant, runtime_ops
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import attribute, constant_of, is_constant

Values = list[ir.Value | None]

# How many tensors each reads, with a scale and a zero point after each.
_OPERAND_COUNTS = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), 2),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), 1),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid"), 1),
}


def _static_layer(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, given = Spelling(rewriter, node), inputs_of(node, 9)
    is_gemm, is_conv = node.op_type == "QGemm", node.op_type == "QLinearConv"
    bias, grid = (given[6], given[7:]) if is_gemm else (given[8], given[6:8])
    input_scale, scales = required_constant(given[1]), required_constant(given[4])
    if input_scale.size > 1 or (scales.size > 1 and not is_constant(given[3])) or scales.ndim > 1:
        raise DeclinedError("its scales do not run along the output channels of constant weights")
    if attribute(node, "alpha", 1.0) != 1 or (bias and rewriter.shapes.rank(bias) != 1):
        raise DeclinedError("its product is scaled, or its bias is no vector")
    last_axis = (rewriter.shapes.rank(given[3]) or 2) - 1
    axis = 0 if is_conv or attribute(node, "transB", 0) else last_axis
    operands = [_dequantized(spell, given[:3]), _dequantized(spell, given[3:6], axis)]
    if bias is not None:
        operands.append(_dequantized(spell, [bias, spell.value(input_scale.item() * scales), None]))
    op_type = "Gemm" if is_gemm else node.op_type.removeprefix("QLinear")
    result = spell.layer(op_type, *operands, **node.attributes)
    return spell.finish(spell("QuantizeLinear", result, *filter(None, grid)) if grid[0] else result)


def _static_step(rewriter: Rewriter, node: ir.Node) -> bool:
    spell = Spelling(rewriter, node)
    if attribute(node, "channels_last", 0):
        raise DeclinedError("its channels are last")
    if node.op_type == "QLinearConcat":
        grid, given = list(node.inputs[:2]), list(node.inputs[2:])
    else:
        *given, scale, zero_point = inputs_of(node, 3 * _OPERAND_COUNTS[node.op_type] + 2)
        grid = [scale, zero_point]
    if grid[1] is None:
        raise DeclinedError("no zero point names the type of its result")
    operands = [_dequantized(spell, given[at : at + 3]) for at in range(0, len(given), 3)]
    own = {name: found for name, found in node.attributes.items() if name != "channels_last"}
    result = spell.layer(node.op_type.removeprefix("QLinear"), *operands, **own)
    return spell.finish(spell("QuantizeLinear", result, *grid))


def _dequantized(spell: Spelling, triple: Values, axis: int = 0) -> ir.Value:
    """An integer op may have one zero point for many scales, which DequantizeLinear may not."""
    levels, scale, zero_point = triple
    scales, zero = constant_of(scale), constant_of(zero_point)
    if scales is not None and zero is not None and scales.size != zero.size:
        scale, zero_point = (spell.value(a.copy()) for a in np.broadcast_arrays(scales, zero))
    return spell("DequantizeLinear", *filter(None, (levels, scale, zero_point)), axis=axis)


def _dynamic_matmul(rewriter: Rewriter, node: ir.Node) -> bool:
    spell = Spelling(rewriter, node)
    if node.op_type == "DynamicQuantizeMatMul":
        x, weights, scale, zero_point, bias = inputs_of(node, 5)
        quantize = rewriter.insert(node, "DynamicQuantizeLinear", [x], outputs=3)
        rows: Values = list(quantize.outputs)
    else:
        levels, weights, input_scale, scale, input_zero, zero_point, bias = inputs_of(node, 7)
        rows = [levels, input_scale, input_zero]
    return spell.finish(_integer_product(spell, rows, [weights, scale, zero_point], bias))


def _attention(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, given = Spelling(rewriter, node), inputs_of(node, 9)
    levels, weights, bias, input_scale, scale, mask, input_zero, zero_point, past = given
    check_spellable(rewriter, node, mask)
    width = required_constant(weights).shape[1] // 3
    rows, columns = [levels, input_scale, input_zero], [weights, scale, zero_point]
    projected = _integer_product(spell, rows, columns, bias)
    return attend_to_self(spell, projected, [width] * 3, mask, past)


def _integer_product(
    spell: Spelling, rows: Values, columns: Values, bias: ir.Value | None
) -> ir.Value:
    """Each side is its levels, its scale and its zero point."""
    sums = spell.layer("MatMulInteger", rows[0], columns[0], rows[2], columns[2])
    scales = spell("Mul", rows[1], columns[1])
    return spell.plus(spell("Mul", spell("Cast", sums, to=spell.dtype), scales), bias)


def _embedding(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, given = Spelling(rewriter, node), inputs_of(node, 18)
    grids = dict(zip(given[2:7], zip(given[8:13], given[13:], strict=True), strict=True))
    return embed(
        spell, [*given[:8], None], lambda at, rows: _dequantized(spell, [rows, *grids[at]])
    )


RULES = (
    Rule(
        "raise-static-layer",
        "QLinearConv, QLinearMatMul or QGemm made a layer between Q/DQ nodes",
        ("QLinearConv", "QLinearMatMul", *runtime_ops("QGemm")),
        _static_layer,
    ),
    Rule(
        "raise-static-step",
        "QLinearAdd or the like made an op between Q/DQ nodes",
        runtime_ops("QLinearConcat", *_OPERAND_COUNTS),
        _static_step,
    ),
    Rule(
        "raise-dynamic-matmul",
        "The runtime's dynamic MatMul made a MatMulInteger",
        runtime_ops("DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
        _dynamic_matmul,
    ),
    Rule(
        "raise-qattention",
        "QAttention made a MatMulInteger and the standard ops after it",
        runtime_ops("QAttention"),
        _attention,
    ),
    Rule(
        "raise-qembedding",
        "QEmbedLayerNormalization made Gathers and a LayerNormalization",
        runtime_ops("QEmbedLayerNormalization"),
        _embedding,
    ),
)
