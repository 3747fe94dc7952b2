"""A scale and a shift for each channel, folded into the layer after them.

    w * (x * s + t) + b  =  (w * s) * x + (w * t + b)

Padding is zero and not t, so a padded Conv can take a scale but no shift. These rules serve only
the float model: they take away the step that brings a layer's input channels to one range, which
INT8 depends on.
"""

import onnx_ir as ir

from fusewright.optimizer.fusion.affine import ARITHMETIC, Affine, affine_of
from fusewright.optimizer.fusion.folding import (
    channel_axis,
    foldable_layer,
    is_weighted,
    preceded_by,
    rank_of,
    update,
)
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.graph.query import (
    attribute,
    is_constant,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)

_LAYERS = ("Conv", "Gemm", "MatMul")


def _into_next_layer(rule_id: str, description: str, *op_types: str) -> Rule:
    def rewrite(rewriter: Rewriter, node: ir.Node) -> bool:
        value = required_input(node, 0)
        step = made_by(value, *op_types)
        if step is None or sole_consumer(value) is None:
            return False
        if sum(not is_constant(v) for v in step.inputs) != 1 or not is_weighted(node):
            return False
        layer = foldable_layer(node)
        affine = affine_of(step, rank_of(rewriter, layer))
        if affine is None:
            return False
        if not is_op(step, "BatchNormalization"):
            _check_arithmetic(rewriter, layer, affine)
        _absorb(rewriter, layer, affine)
        return True

    return Rule(rule_id, description, _LAYERS, rewrite)


def _check_arithmetic(rewriter: Rewriter, layer: Layer, affine: Affine) -> None:
    dims = rewriter.shapes.dims(affine.operand)
    if affine.scale.ndim and (dims is None or dims != rewriter.shapes.dims(layer.input)):
        raise DeclinedError("the constant may broadcast the input to a larger shape")
    source = made_by(affine.operand, "Mul", "Div")
    if source is not None and not any(map(is_constant, source.inputs)):
        raise DeclinedError("it may end a normalization or activation that the runtime fuses whole")


def _absorb(rewriter: Rewriter, layer: Layer, affine: Affine) -> None:
    node = layer.node
    if attribute(node, "transA", 0):
        raise DeclinedError("the Gemm transposes its input")
    input_channels = layer.shape[1 - layer.output_axis] * layer.groups
    scale, shift = affine.along(channel_axis(layer), input_channels)
    if shift.any() and _pads(layer):
        raise DeclinedError("the Conv pads with zeros, which the shift would not reach")
    update(rewriter, layer, preceded_by(layer, scale, shift))
    rewriter.set_input(node, 0, affine.operand)


def _pads(layer: Layer) -> bool:
    if attribute(layer.node, "auto_pad", "NOTSET").startswith("SAME"):
        return any(size > 1 for size in layer.shape[2:])
    return any(attribute(layer.node, "pads", ()))


BATCHNORM_INTO_NEXT = _into_next_layer(
    "batchnorm-into-next-layer", "BatchNorm folded into the layer after it", "BatchNormalization"
)
ARITHMETIC_INTO_NEXT = _into_next_layer(
    "arithmetic-into-next-layer",
    "Constant Add, Sub, Mul or Div folded into the layer after it",
    *ARITHMETIC,
)
