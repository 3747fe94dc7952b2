"""A scale and a shift for each channel, folded into the layer before them.

    (w * x + b) * s + t  =  (w * s) * x + (b * s + t)

BatchNorm has s = gamma / sqrt(var + eps) and t = beta - mean * s. It also passes through a Concat
of layers, where each takes its slice, and through an Add: (u + v) * s + t = (u * s + t) + v * s.

Left alone: a result that something else reads too, weights that are computed or quantized, a
constant that varies along another axis, c / x, and integer arithmetic.
"""

from contextlib import suppress

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.affine import (
    ARITHMETIC,
    Affine,
    affine_of,
    batchnorm_terms,
    rounded,
)
from fusewright.optimizer.fusion.folding import (
    channel_axis,
    followed_by,
    layer_before,
    rank_of,
    update,
)
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import Layer, matmul_biased_by
from fusewright.optimizer.graph.query import attribute, is_op, required_input, sole_consumer
from fusewright.optimizer.graph.scaling import Doubles

_BATCHNORM = ("BatchNormalization",)


def _batchnorm_into(rule_id: str, op_type: str) -> Rule:
    def rewrite(rewriter: Rewriter, node: ir.Node) -> bool:
        operand = required_input(node, 0)
        producer = operand.producer()
        if producer is None or not is_op(matmul_biased_by(producer) or producer, op_type):
            return False
        layer = layer_before(operand)
        if layer is None:
            return False
        return _absorb(rewriter, node, layer, affine_of(node, rank_of(rewriter, layer)))

    return Rule(rule_id, f"BatchNorm folded into the {op_type} before it", _BATCHNORM, rewrite)


def _arithmetic_into_layer(rewriter: Rewriter, node: ir.Node) -> bool:
    affine = affine_of(node, None)
    layer = None if affine is None else layer_before(affine.operand)
    if affine is None or layer is None or node in layer.epilogue:
        return False
    if affine.scale.ndim > (rank_of(rewriter, layer) or 1):
        raise DeclinedError("the constant may add axes to the result")
    return _absorb(rewriter, node, layer, affine)


def _absorb(rewriter: Rewriter, node: ir.Node, layer: Layer, affine: Affine | None) -> bool:
    if affine is None:
        return False
    parameters = followed_by(layer, *affine.along(channel_axis(layer), layer.channels))
    rewriter.supersede(node.outputs[0], update(rewriter, layer, parameters))
    return True


def _through_concat(rewriter: Rewriter, node: ir.Node) -> bool:
    concat = _operand_from(node, "Concat")
    if concat is None:
        return False
    scale, shift = batchnorm_terms(node)
    layers = [_layer_by_channel(rewriter, value) for value in concat.inputs if value is not None]
    if attribute(concat, "axis") not in (1, channel_axis(layers[0])):
        raise DeclinedError("the Concat does not join channels")
    cuts = np.cumsum([layer.channels for layer in layers])[:-1]
    slices = zip(layers, np.split(scale, cuts), np.split(shift, cuts), strict=True)
    for layer, parameters in [(layer, followed_by(layer, s, t)) for layer, s, t in slices]:
        _rename(rewriter, update(rewriter, layer, parameters))
    rewriter.supersede(node.outputs[0], concat.outputs[0])
    return True


def _through_add(rewriter: Rewriter, node: ir.Node) -> bool:
    add = _operand_from(node, "Add")
    if add is None or matmul_biased_by(add):
        return False
    scale, shift = batchnorm_terms(node)
    rank = rewriter.shapes.rank(add.outputs[0])
    layers: dict[int, Layer] = {}
    for side in (0, 1):
        with suppress(DeclinedError):
            layer = _layer_by_channel(rewriter, required_input(add, side))
            if rank_of(rewriter, layer) == rank and layer.channels == len(scale):
                layers[side] = layer
    if not layers:
        raise DeclinedError("neither side of the Add is a layer that can take it")
    _spread(rewriter, add, layers, scale, shift)
    rewriter.supersede(node.outputs[0], add.outputs[0])
    return True


def _spread(
    rewriter: Rewriter, add: ir.Node, layers: dict[int, Layer], scale: Doubles, shift: Doubles
) -> None:
    """Scale both sides of the Add and shift one. A side that is no layer gets a Mul."""
    first = next(iter(layers.values()))
    factor = rounded(scale.reshape(-1, *[1] * (len(first.shape) - 2)), first.weights.dtype)
    updates = {
        side: followed_by(layer, scale, shift * (layer is first)) for side, layer in layers.items()
    }
    for side in (0, 1):
        if side in layers:
            _rename(rewriter, update(rewriter, layers[side], updates[side]))
        else:
            constant = rewriter.constant(add, factor, f"{add.name}_scale")
            rewriter.set_input(add, side, rewriter.emit(add, "Mul", add.inputs[side], constant))


def _operand_from(batchnorm: ir.Node, op_type: str) -> ir.Node | None:
    operand = required_input(batchnorm, 0)
    if not is_op(operand.producer(), op_type):
        return None
    if sole_consumer(operand) is None:
        raise DeclinedError(f"the result of the {op_type} is also needed as it is")
    return operand.producer()


def _layer_by_channel(rewriter: Rewriter, value: ir.Value) -> Layer:
    """The layer behind the value, whose channels must be on axis 1, where BatchNorm works."""
    layer = layer_before(value)
    if layer is None or rank_of(rewriter, layer) != len(layer.shape):
        raise DeclinedError(f"'{value.name}' does not come from a layer that can take it")
    return layer


def _rename(rewriter: Rewriter, value: ir.Value) -> None:
    """The value has changed, so the user's name for it would mislead."""
    value.name = rewriter.editor.fresh_name(f"{value.name}_folded")


RULES = (
    _batchnorm_into("batchnorm-into-conv", "Conv"),
    _batchnorm_into("batchnorm-into-convtranspose", "ConvTranspose"),
    _batchnorm_into("batchnorm-into-gemm", "Gemm"),
    _batchnorm_into("batchnorm-into-matmul", "MatMul"),
    Rule(
        "batchnorm-through-concat",
        "BatchNorm folded into the layers that a Concat joins",
        _BATCHNORM,
        _through_concat,
    ),
    Rule(
        "batchnorm-through-add",
        "BatchNorm after a residual Add folded into the layers before the Add",
        _BATCHNORM,
        _through_add,
    ),
    Rule(
        "arithmetic-into-layer",
        "Constant Add, Sub, Mul or Div folded into the layer before it",
        ARITHMETIC,
        _arithmetic_into_layer,
    ),
)
