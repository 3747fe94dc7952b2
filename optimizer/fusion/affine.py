"""A node as x * scale + shift, for folding. That is done in float64, and rounded once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import constant_of, is_constant, is_op, required_input
from fusewright.optimizer.graph.scaling import (
    Doubles,
    arithmetic_scaling,
    batchnorm_scaling,
    is_in_training,
)

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
FLOAT_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)


@dataclass(frozen=True)
class Affine:
    """`scale` and `shift` have one shape, which broadcasts against `operand`."""

    operand: ir.Value
    scale: Doubles
    shift: Doubles

    def along(self, axis: int, channels: int) -> tuple[Doubles, Doubles]:
        """Both as vectors, if they vary along this axis alone. It counts from the end."""
        sizes = dict(enumerate(self.scale.shape, -self.scale.ndim))
        if sizes.pop(axis, 1) not in (1, channels) or any(size != 1 for size in sizes.values()):
            raise DeclinedError("it does not hold one value for each channel of the layer")
        scale, shift = (np.broadcast_to(a.ravel(), channels) for a in (self.scale, self.shift))
        return scale, shift


def affine_of(node: ir.Node | None, rank: int | None) -> Affine | None:
    """What the node computes, if it is affine. BatchNorm needs the rank of its input."""
    if node is not None and is_op(node, *ARITHMETIC):
        return _arithmetic(node)
    if node is not None and is_op(node, "BatchNormalization"):
        scale, shift = batchnorm_terms(node)
        if rank is None:
            raise DeclinedError("the rank of the BatchNorm's input is unknown")
        shape = (-1, *[1] * (rank - 2))
        return Affine(required_input(node, 0), scale.reshape(shape), shift.reshape(shape))
    return None


def batchnorm_terms(node: ir.Node) -> tuple[Doubles, Doubles]:
    """Its scale and its shift, by channel."""
    if is_in_training(node):
        raise DeclinedError("the BatchNorm is in training mode")
    if not all(map(is_constant, node.inputs[1:])):
        raise DeclinedError("the BatchNorm's statistics are not constant")
    parameters = [doubles_of(value) for value in node.inputs[1:]]
    if parameters[0].ndim != 1:
        raise DeclinedError("the BatchNorm has statistics for each position")
    return batchnorm_scaling(node, parameters)


def _arithmetic(node: ir.Node) -> Affine | None:
    left, right = required_input(node, 0), required_input(node, 1)
    operand, fixed = (right, left) if is_constant(left) else (left, right)
    if is_constant(operand) or not is_constant(fixed) or fixed.dtype not in FLOAT_TYPES:
        return None
    scaling = arithmetic_scaling(node, operand, doubles_of(fixed))
    return Affine(operand, *scaling) if scaling else None


def doubles_of(value: ir.Value | None) -> Doubles:
    return np.asarray(constant_of(value), dtype=np.float64)


def rounded(exact: Doubles, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The array in the model's type, unless that type cannot hold it."""
    with np.errstate(all="ignore"):
        stored = np.asarray(exact).astype(dtype)
    if not np.isfinite(stored).all():
        raise DeclinedError(f"the folded values would not be finite in {dtype}")
    if 0 < max(exact.max(initial=0), -exact.min(initial=0)) < np.finfo(dtype).tiny:
        raise DeclinedError(f"the folded values would be too small for {dtype}")
    return stored
