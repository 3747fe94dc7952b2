"""DequantizeLinear folded into the product after it, which is then scaled once.

    (a - za) * sa  x  (w - zw) * sw  =  ((a - za) x (w - zw)) * (sa * sw)

That holds only where no scale varies along the summed axis: one for the input, and one for each
output channel of the weights at most. Scales for each row or block are left alone.

Without VNNI, the runtime's uint8 x int8 kernels add pairs of products in 16 bits and saturate.
Weights beyond +-64 are therefore stored as uint8, with their zero point moved to match. Sums
are int32, so a product that is long enough to overflow them on some input is left alone.
"""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.qdq import Quantized, quantized_at, real_constant
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    has_outputs_first,
    input_at,
    is_constant,
    is_op,
    made_by,
    producer_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.graph.shape_values import static

_SAFE_INT8_WEIGHT = 64
_MAX_SUM = 2**31 - 1
_MAX_TERM = 255 * 255


@dataclass(frozen=True)
class _IntegerProduct:
    """A Conv, Gemm or MatMul whose two sides are dequantized."""

    node: ir.Node
    x: Quantized
    w: Quantized
    largest_sum: int

    @property
    def scale(self) -> np.ndarray:
        return np.asarray(self.x.scale * self.w.scale)


def _product_at(rewriter: Rewriter, node: ir.Node) -> _IntegerProduct | None:
    left, right = (made_by(value, "DequantizeLinear") for value in node.inputs[:2])
    if left is None or right is None:
        return None
    x, w = quantized_at(left), _weights(rewriter, node, right)
    if x.axis is not None:
        raise DeclinedError("the input has more than one scale")
    if attribute(node, "transA", 0):
        raise DeclinedError("the Gemm transposes its input")
    if is_op(node, "Conv") and len(np.unique(w.zero_point)) > 1:
        raise DeclinedError("the runtime's integer Convs take one zero point for all weights")
    if not is_constant(w.levels) and w.zero_point.dtype != x.zero_point.dtype:
        raise DeclinedError("uint8 times int8 may saturate, and neither side is a constant")
    depth = _depth(rewriter, node)
    if depth is None or depth * _MAX_TERM > _MAX_SUM:
        raise DeclinedError("its sums may be long enough to overflow 32 bits")
    return _IntegerProduct(node, x, w, depth * _MAX_TERM)


def _depth(rewriter: Rewriter, node: ir.Node) -> int | None:
    """The number of products in one sum, if it is fixed."""
    left, right = (rewriter.shapes.dims(value) or () for value in node.inputs[:2])
    if is_op(node, "Conv"):
        candidates = [right[1:]]
    else:
        candidates = [left[-1:], right[1:] if attribute(node, "transB", 0) else right[-2:-1]]
    return next((prod(sizes) for dims in candidates if (sizes := static(dims))), None)


def _weights(rewriter: Rewriter, node: ir.Node, dequantize: ir.Node) -> Quantized:
    w, rank = quantized_at(dequantize), rewriter.shapes.rank(node.inputs[1])
    channel_axis = 0 if has_outputs_first(node) else 1
    if w.axis is not None and not is_op(node, "Conv") and rank != 2:
        raise DeclinedError("the weights have several scales and are not a matrix")
    if w.axis is not None and (rank is None or w.axis % rank != channel_axis):
        raise DeclinedError("the weights' scales vary along the summed axis")
    return w


def _kernel_weights(rewriter: Rewriter, product: _IntegerProduct) -> Quantized:
    """The weights in the layout that the integer op takes, and in a type that is exact."""
    node, w = product.node, product.w
    array, transposed = constant_of(w.levels), attribute(node, "transB", 0)
    if array is None:
        return replace(w, levels=rewriter.emit(node, "Transpose", w.levels)) if transposed else w
    dtype = product.x.zero_point.dtype
    if array.dtype == np.int8 and max(-int(array.min()), int(array.max())) <= _SAFE_INT8_WEIGHT:
        dtype = array.dtype
    if dtype != array.dtype:  # Flipping the top bit adds or takes away 128.
        array, zero_point = ((a.view(np.uint8) ^ 128).view(dtype) for a in (array, w.zero_point))
        w = replace(w, zero_point=np.asarray(zero_point))
    elif not transposed:
        return w
    stored = rewriter.constant(node, array.T if transposed else array, f"{node.name}_weight")
    return replace(w, levels=stored)


def _parameters(rewriter: Rewriter, node: ir.Node, side: Quantized) -> list[ir.Value]:
    return [
        rewriter.constant(node, side.scale, f"{node.name}_scale"),
        rewriter.constant(node, side.zero_point, f"{node.name}_zero_point"),
    ]


def _quantize_after(product: _IntegerProduct) -> tuple[ir.Node, Quantized] | None:
    """The QuantizeLinear that alone reads the result, past a ReLU that its range makes needless."""
    reader = sole_consumer(product.node.outputs[0])
    rectified = reader is not None and is_op(reader, "Relu")
    if reader is not None and rectified:
        reader = sole_consumer(reader.outputs[0])
    if reader is None or not is_op(reader, "QuantizeLinear"):
        return None
    y = quantized_at(reader)
    if y.axis is not None or y.zero_point.dtype != product.x.zero_point.dtype:
        raise DeclinedError("the result has several scales, or another type than the input")
    if rectified and (y.zero_point != np.iinfo(y.zero_point.dtype).min or y.scale <= 0):
        return None
    return reader, y


def _integer_bias(product: _IntegerProduct) -> np.ndarray | None:
    """The bias in steps of the product's scale, which is how QLinearConv adds it."""
    bias = input_at(product.node, 2)
    if bias is None:
        return None
    real, dequantize = real_constant(bias), made_by(bias, "DequantizeLinear")
    if real is None or (dequantize and not is_constant(dequantize.inputs[0])):
        raise DeclinedError("the bias is not constant")
    with np.errstate(all="ignore"):
        steps = np.rint(real / product.scale.astype(np.float64))
    if not (np.abs(steps) <= _MAX_SUM - product.largest_sum).all():
        raise DeclinedError("the bias does not fit int32 at the product's scale")
    return np.asarray(steps, np.int32)


def _into_qlinear(rewriter: Rewriter, node: ir.Node) -> bool:
    product = _product_at(rewriter, node)
    after = _quantize_after(product) if product else None
    if product is None or after is None:
        return False
    (quantize, y), bias = after, _integer_bias(product)
    operands: list[ir.Value] = []
    for side in (product.x, _kernel_weights(rewriter, product)):
        operands += [side.levels, *_parameters(rewriter, node, side)]
    operands += _parameters(rewriter, node, y)
    if bias is not None:
        operands.append(rewriter.constant(node, bias, f"{node.name}_bias"))
    fused = rewriter.substitute(quantize, f"QLinear{node.op_type}", *operands, **node.attributes)
    fused.name = node.name
    return True


def _into_integer_sums(rewriter: Rewriter, node: ir.Node) -> bool:
    product = _product_at(rewriter, node)
    if product is None:
        return False
    x, w, is_conv = product.x, _kernel_weights(rewriter, product), is_op(node, "Conv")
    zero_points = [
        rewriter.constant(node, array, f"{node.name}_zero_point")
        for array in (x.zero_point, w.zero_point.flat[0] if is_conv else w.zero_point)
    ]
    op_type, attributes = ("ConvInteger", node.attributes) if is_conv else ("MatMulInteger", {})
    sums = rewriter.emit(node, op_type, x.levels, w.levels, *zero_points, **attributes)
    floats = rewriter.emit(node, "Cast", sums, to=ir.DataType.FLOAT)
    _scale_once(rewriter, node, floats, product.scale)
    producer_of(sums).name = node.name
    return True


def _scale_once(rewriter: Rewriter, node: ir.Node, sums: ir.Value, scale: np.ndarray) -> None:
    """Finish the node's work from its unscaled sums."""

    def constant(array: np.ndarray | np.float32, role: str) -> ir.Value:
        return rewriter.constant(node, array, f"{node.name}_{role}")

    spatial = (rewriter.shapes.rank(node.inputs[1]) or 2) - 2 if is_op(node, "Conv") else 0
    by_channel = np.array([-1, *[1] * spatial], np.int64)
    scale = scale * np.float32(attribute(node, "alpha", 1.0))
    scale = scale.reshape(by_channel) if scale.ndim else scale
    result = rewriter.emit(node, "Mul", sums, constant(scale, "scale"))
    if (bias := input_at(node, 2)) is not None:
        if spatial:
            bias = rewriter.emit(node, "Reshape", bias, constant(by_channel, "shape"))
        if (beta := attribute(node, "beta", 1.0)) != 1:
            bias = rewriter.emit(node, "Mul", bias, constant(np.float32(beta), "beta"))
        result = rewriter.emit(node, "Add", result, bias)
    rewriter.supersede(node.outputs[0], result)


def _scale_after_matmul(rewriter: Rewriter, node: ir.Node) -> bool:
    """With a float input the sums stay float. The file keeps the weights in 8 bits."""
    x, dequantize = required_input(node, 0), made_by(node.inputs[1], "DequantizeLinear")
    if (
        dequantize is None
        or not is_constant(dequantize.inputs[0])
        or made_by(x, "DequantizeLinear")
    ):
        return False
    w = _weights(rewriter, node, dequantize)
    steps = rewriter.emit(node, "Cast", w.levels, to=ir.DataType.FLOAT)
    if w.zero_point.any():
        zero = rewriter.constant(node, w.zero_point.astype(np.float32), f"{node.name}_zero_point")
        steps = rewriter.emit(node, "Sub", steps, zero)
    sums = rewriter.emit(node, "MatMul", x, steps)
    _scale_once(rewriter, node, sums, w.scale)
    producer_of(sums).name = node.name
    return True


RULES = (
    Rule(
        "dequantize-into-qlinear",
        "Conv or MatMul between Q/DQ nodes made QLinearConv or QLinearMatMul",
        ("Conv", "MatMul"),
        _into_qlinear,
    ),
    Rule(
        "dequantize-into-matmulinteger",
        "Dequantized MatMul or Gemm made MatMulInteger, with one scaling after it",
        ("Gemm", "MatMul"),
        _into_integer_sums,
    ),
    Rule(
        "dequantize-into-convinteger",
        "Dequantized Conv made ConvInteger, with one scaling after it",
        ("Conv",),
        _into_integer_sums,
    ),
    Rule(
        "dequantize-after-matmul",
        "Scale of quantized weights applied once, after the MatMul",
        ("MatMul",),
        _scale_after_matmul,
    ),
)
