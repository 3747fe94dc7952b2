"""Runs of constant arithmetic become one scale and one shift.

    (x * a + b) * c + d  =  x * (a * c) + (b * c + d)

After a BatchNorm that no layer took, they become part of it. Left alone: integers, whose division
truncates, c / x, constants that would broadcast into a larger one, and a shift so large that it
rounds away fractions: x + big - big is a way to round, and a mask's -3e38 swallows what it meets.
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.affine import (
    ARITHMETIC,
    Affine,
    affine_of,
    batchnorm_terms,
    doubles_of,
    rounded,
)
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    is_op,
    made_by,
    producer_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.graph.scaling import Doubles

# A run is merged as it grows, so it never holds more than a Mul, an Add and the newest node.
_MAX_RUN = 3


def _merge_arithmetic(rewriter: Rewriter, node: ir.Node) -> bool:
    total = affine_of(node, None)
    if total is None:
        return False
    dtype = next(v.dtype for v in node.inputs if v is not None and v.dtype is not None).numpy()
    shifts = []
    for length in range(2, _MAX_RUN + 1):
        earlier = affine_of(made_by(total.operand, *ARITHMETIC), None)
        if earlier is None or sole_consumer(total.operand) is None:
            break
        total = _composed(earlier, total)
        shifts += [earlier.shift, total.shift]
        steps = _steps(total)
        if len(steps) < length:
            if max(np.abs(shift).max(initial=0) for shift in shifts) * np.finfo(dtype).eps >= 1:
                raise DeclinedError(f"a shift is so large that {dtype} would lose all fractions")
            _write(rewriter, node, total.operand, [(op, rounded(c, dtype)) for op, c in steps])
            return True
    return False


def _composed(first: Affine, second: Affine) -> Affine:
    shape = np.broadcast_shapes(first.scale.shape, second.scale.shape)
    if np.prod(shape) > max(first.scale.size, second.scale.size):
        raise DeclinedError("the constants would broadcast into a larger one")
    with np.errstate(all="ignore"):
        scale, shift = first.scale * second.scale, first.shift * second.scale + second.shift
    return Affine(first.operand, np.asarray(scale), np.asarray(shift))


def _steps(affine: Affine) -> list[tuple[str, Doubles]]:
    if not affine.shift.any():
        return [("Mul", affine.scale)]
    if (affine.scale == 1).all():
        return [("Add", affine.shift)]
    uniform = (affine.scale == affine.scale.flat[0]).all()
    scale = np.asarray(affine.scale.flat[0]) if uniform else affine.scale
    return [("Mul", scale), ("Add", affine.shift)]


def _write(
    rewriter: Rewriter, node: ir.Node, value: ir.Value, steps: list[tuple[str, np.ndarray]]
) -> None:
    for op_type, array in steps:
        constant = rewriter.constant(node, array, f"{node.name}_constant")
        value = rewriter.emit(node, op_type, value, constant)
    producer_of(value).name = node.name
    rewriter.supersede(node.outputs[0], value)


def _into_batchnorm(rewriter: Rewriter, node: ir.Node) -> bool:
    if is_op(node, "BatchNormalization") and not made_by(node.inputs[0], "BatchNormalization"):
        return False
    rank = rewriter.shapes.rank(node.outputs[0])
    affine = affine_of(node, rank)
    batchnorm = None if affine is None else made_by(affine.operand, "BatchNormalization")
    if affine is None or batchnorm is None:
        return False
    if sole_consumer(affine.operand) is None:
        raise DeclinedError(f"the result of '{batchnorm.name}' is also needed as it is")
    if rank is None or rewriter.shapes.rank(affine.operand) != rank:
        raise DeclinedError("the constant may add axes to the result")
    batchnorm_terms(batchnorm)  # Declines one that is in training, or not constant.
    gamma, beta = (doubles_of(value) for value in batchnorm.inputs[1:3])
    scale, shift = affine.along(1 - rank, len(gamma))
    dtype = (required_input(batchnorm, 1).dtype or ir.DataType.FLOAT).numpy()
    arrays = rounded(gamma * scale, dtype), rounded(beta * scale + shift, dtype)
    for index, array in enumerate(arrays, 1):
        constant = rewriter.constant(batchnorm, array, f"{batchnorm.name}_constant")
        rewriter.set_input(batchnorm, index, constant)
    rewriter.supersede(node.outputs[0], affine.operand)
    return True


RULES = (
    Rule(
        "arithmetic-into-batchnorm",
        "Constant arithmetic, or a second BatchNorm, folded into the BatchNorm before it",
        (*ARITHMETIC, "BatchNormalization"),
        _into_batchnorm,
    ),
    Rule(
        "merge-arithmetic",
        "Run of constant Add, Sub, Mul and Div merged",
        ARITHMETIC,
        _merge_arithmetic,
    ),
)
