"""Quantized layers that the quantizer may well beat, given their weights back in float.

    Cast(ConvInteger(DynamicQuantize(x), w)) * (x's scale * scale)  ->  Conv(x, w * scale)
    MatMulNBits(x, w, scales)                                       ->  MatMul(x, w * scales)

The runtime runs ConvInteger slower than a float Conv, and MatMulNBits no faster on many rows. The
first rewrite no longer rounds x, and both store four times the bytes or more, so they serve only
the quantizer. `STORED_AGAIN` undoes that growth for a layer that a plan leaves in float.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.fusion.expressions import both_orders
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.spelling import (
    Spelling,
    inputs_of,
    required_constant,
    runtime_ops,
)
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    constant_of,
    is_op,
    made_by,
    name_of,
    other_input,
    required_input,
    sole_consumer,
)

Array = NDArray[Any]

# Keys of `meta`, which a model's copies keep: a Conv's levels, and a matrix's MatMulNBits.
_LEVELS, _PACKED = "fusewright.uploaded_levels", "fusewright.uploaded_blocks"
(_MATMUL_NBITS,) = runtime_ops("MatMulNBits")
_FLOAT_ROUNDING = 1e-6


@dataclass(frozen=True)
class _Packed:
    """A MatMulNBits without its input and its bias."""

    names: list[str]
    arrays: list[Any]
    """The levels, the scales, and perhaps the zero points and each row's block."""
    attributes: dict[str, Any]

    def matrix(self) -> Array:
        """Each column is stored in blocks along the summed axis, the last one padded."""
        levels, scales, zero, order = self.arrays
        depth, channels, block = (self.attributes[name] for name in ("K", "N", "block_size"))
        bits, blocks = self.attributes.get("bits", 4), -(-depth // block)
        if 8 % bits or levels.dtype != np.uint8 or self.attributes.get("weight_prepacked"):
            raise DeclinedError("its weights are not packed into whole bytes in the usual order")
        if zero is None:
            zero = np.full((channels, blocks), 2 ** (bits - 1))
        elif zero.dtype == np.uint8:
            zero = _unpacked(zero.reshape(channels, -1), bits)[:, :blocks]
        block_of = np.arange(depth) // block if order is None else order[:depth]
        zero, factors = (
            each.reshape(channels, blocks).astype(np.float32).T[block_of] for each in (zero, scales)
        )
        steps = _unpacked(levels.reshape(channels, -1), bits)[:, :depth].T - zero
        return np.asarray(steps * factors, scales.dtype)


def _integer_conv(rewriter: Rewriter, node: ir.Node) -> bool:
    levels, weights, input_zero, zero_point = inputs_of(node, 4)
    quantize, cast = made_by(levels, "DynamicQuantizeLinear"), sole_consumer(node.outputs[0])
    scaling = sole_consumer(cast.outputs[0]) if cast and is_op(cast, "Cast") else None
    if quantize is None or cast is None or scaling is None or not is_op(scaling, "Mul"):
        return False
    both = made_by(other_input(scaling, cast.outputs[0]), "Mul")
    for input_scale, scale in both_orders(both) if both else ():
        if tuple(quantize.outputs) != (levels, input_scale, input_zero):
            continue
        stored, scales = required_constant(weights), required_constant(scale)
        by_channel = (len(stored), *[1] * (stored.ndim - 2))
        if scales.size > 1 and scales.shape not in (by_channel, (1, *by_channel)):
            raise DeclinedError("its scales do not run along the output channels")
        zero = required_constant(zero_point) if zero_point else np.zeros(())
        zero, scales = (
            a.astype(np.float32).reshape(-1, *by_channel[1:], 1) for a in (zero, scales)
        )
        real = _stored_once(rewriter, (stored - zero) * scales, weights, scale, zero_point)
        conv = rewriter.substitute(scaling, "Conv", quantize.inputs[0], real, **node.attributes)
        conv.name, conv.meta[_LEVELS] = node.name, (stored, zero)
        return True
    return False


def _conv_in_levels(rewriter: Rewriter, node: ir.Node) -> bool:
    """Folding has scaled each channel since. The runtime computes the weights as it loads them."""
    weights = constant_of(node.inputs[1])
    if _LEVELS not in node.meta or weights is None:
        return False
    levels, zero = node.meta[_LEVELS]
    if levels.shape != weights.shape:
        return False
    steps, axes = (levels - zero).astype(np.float64), tuple(range(1, weights.ndim))
    squares = np.maximum(np.square(steps).sum(axes, keepdims=True), 1)
    scales = (weights * steps).sum(axes, keepdims=True) / squares
    if not np.allclose(steps * scales, weights, rtol=_FLOAT_ROUNDING, atol=0):
        return False
    spell = Spelling(rewriter, node)
    centred = spell("Sub", spell("Cast", levels, to=ir.DataType.FLOAT), zero)
    rewriter.set_input(node, 1, spell("Mul", centred, scales.astype(np.float32)))
    return True


def _blockwise_matmul(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, (x, *stored, bias) = Spelling(rewriter, node), inputs_of(node, 6)
    packed = _Packed(
        [name_of(value) if value else "" for value in stored],
        [required_constant(value) if value else None for value in stored],
        {name: found.value for name, found in node.attributes.items()},
    )
    real = _stored_once(rewriter, packed.matrix(), *stored)
    real.meta[_PACKED] = packed
    return spell.finish(spell.plus(spell.layer("MatMul", x, real), bias))


def _unpacked(rows: Array, bits: int) -> Array:
    """The lowest bits of a byte come first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray((rows[..., None] >> shifts) & (2**bits - 1)).reshape(len(rows), -1)


def _matmul_in_blocks(rewriter: Rewriter, node: ir.Node) -> bool:
    weights = required_input(node, 1)
    packed: _Packed | None = weights.meta.get(_PACKED)
    if packed is None or not np.array_equal(packed.matrix(), required_constant(weights)):
        return False
    spell, pairs = Spelling(rewriter, node), zip(packed.names, packed.arrays, strict=True)
    operands = [_named_constant(rewriter, name, array) if name else None for name, array in pairs]
    product = spell.layer(_MATMUL_NBITS, node.inputs[0], *operands, **packed.attributes)
    return spell.finish(spell.plus(product, *node.inputs[2:]))


def was_raised(node: ir.Node) -> bool:
    return _LEVELS in node.meta or any(value and _PACKED in value.meta for value in node.inputs)


def _stored_once(rewriter: Rewriter, real: Array, *sources: ir.Value | None) -> ir.Value:
    return _named_constant(rewriter, "/".join([*(name_of(v) for v in sources if v), "float"]), real)


def _named_constant(rewriter: Rewriter, name: str, array: Array) -> ir.Value:
    """In the main graph, so that layers which shared their weights still do, also across bodies."""
    return rewriter.model.graph.initializers.get(name) or rewriter.editor.constant(array, name)


INTO_FLOAT = (
    Rule("raise-convinteger", "ConvInteger made a float Conv", ("ConvInteger",), _integer_conv),
    Rule(
        "raise-matmulnbits",
        "MatMulNBits made a float MatMul",
        (_MATMUL_NBITS,),
        _blockwise_matmul,
    ),
)
IN_BLOCKS_AGAIN = Rule(
    "matmul-in-blocks", "MatMulNBits as uploaded", ("Gemm", "MatMul"), _matmul_in_blocks
)
STORED_AGAIN = (
    Rule("conv-in-levels", "A Conv's weights stored as uploaded", ("Conv",), _conv_in_levels),
    IN_BLOCKS_AGAIN,
)
