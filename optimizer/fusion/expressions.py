"""Reads small pieces of arithmetic by what they compute, however an exporter ordered them."""

import numpy as np
import onnx_ir as ir
from numpy.polynomial import Polynomial

from fusewright.optimizer.fusion.affine import FLOAT_TYPES
from fusewright.optimizer.graph.query import (
    constant_of,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)

_MAX_DEPTH = 6


def scalar_of(value: ir.Value | None) -> float | None:
    """A constant number. One with more axes could add them to the result."""
    constant = constant_of(value)
    if constant is None or constant.shape not in ((), (1,)) or constant.dtype.kind not in "fiu":
        return None
    return float(constant.item())


def both_orders(node: ir.Node) -> list[tuple[ir.Value, ir.Value]]:
    left, right = required_input(node, 0), required_input(node, 1)
    return [(left, right), (right, left)]


def factors_of(node: ir.Node, depth: int = 2) -> tuple[float, list[ir.Value]]:
    """A Mul or Div, with those that only it reads, as a number times other values."""
    left, right = required_input(node, 0), required_input(node, 1)
    coefficient, operands, factors = 1.0, [left, right], []
    if is_op(node, "Div"):
        divisor = scalar_of(right)
        if not divisor:
            return 1.0, [node.outputs[0]]
        coefficient, operands = 1 / divisor, [left]
    for operand in operands:
        inner = made_by(operand, "Mul", "Div")
        if (number := scalar_of(operand)) is not None:
            coefficient *= number
        elif inner is not None and depth and sole_consumer(operand):
            inner_coefficient, inner_factors = factors_of(inner, depth - 1)
            coefficient *= inner_coefficient
            factors += inner_factors
        else:
            factors.append(operand)
    return coefficient, factors


def is_polynomial(value: ir.Value, x: ir.Value, *coefficients: float, times: float = 1) -> bool:
    """Whether `times * value` is this polynomial in x, lowest power first, to the last few bits."""
    found = _polynomial(value, x, _MAX_DEPTH)
    if found is None or len(found.coef) != len(coefficients):
        return False
    pairs = zip(found.coef.astype(float), coefficients, strict=True)
    return all(is_close(times * number, exact, x) for number, exact in pairs)


def is_close(number: float | None, exact: float, like: ir.Value) -> bool:
    """Equal but for the rounding of the value's type."""
    if number is None or like.dtype not in FLOAT_TYPES or like.dtype is None:
        return False
    return abs(number - exact) <= 2 * float(np.finfo(like.dtype.numpy()).eps) * abs(exact)


def _polynomial(value: ir.Value, x: ir.Value, depth: int) -> Polynomial | None:
    if value is x:
        return Polynomial([0, 1])
    if (number := scalar_of(value)) is not None:
        return Polynomial([number]) if np.isfinite(number) else None
    node = made_by(value, "Add", "Mul", "Div", "Pow")
    if node is None or not depth:
        return None
    left = _polynomial(required_input(node, 0), x, depth - 1)
    right = None if left is None else _polynomial(required_input(node, 1), x, depth - 1)
    if left is None or right is None:
        return None
    if is_op(node, "Add", "Mul"):
        return left + right if is_op(node, "Add") else left * right
    number = scalar_of(node.inputs[1])
    if is_op(node, "Div"):
        return left / number if number else None
    return left ** int(number) if number in (2, 3) else None
