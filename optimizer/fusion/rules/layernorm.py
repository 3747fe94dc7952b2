"""LayerNorm that an exporter spelled out, made one op again.

With d = x - mean(x) and s = sqrt(mean(d^2) + eps), over the last axes:

    PyTorch, Paddle:  d / s * gamma + beta                  (gamma and beta are optional)
    Keras:            x * k + (beta - mean(x) * k)          with k = gamma / s

Left alone: statistics over other axes, and a normalization whose steps something else reads.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.expressions import both_orders, is_polynomial, scalar_of
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.graph.shape_values import static

_OPSET = 17


@dataclass(frozen=True)
class _Deviation:
    """What s was computed from."""

    x: ir.Value
    mean: ir.Value
    centred: ir.Value
    epsilon: float
    reductions: tuple[ir.Node, ir.Node]


def _deviation(value: ir.Value | None) -> _Deviation | None:
    root = made_by(value, "Sqrt")
    add = made_by(root.inputs[0], "Add") if root else None
    for variance, guard in both_orders(add) if add else ():
        outer, epsilon = made_by(variance, "ReduceMean"), scalar_of(guard)
        square = made_by(outer.inputs[0], "Pow", "Mul") if outer else None
        sub = made_by(square.inputs[0], "Sub") if square else None
        inner = made_by(sub.inputs[1], "ReduceMean") if sub else None
        if not (outer and square and sub and inner) or epsilon is None:
            continue
        x, centred = sub.inputs[0], sub.outputs[0]
        if x and x is inner.inputs[0] and is_polynomial(square.outputs[0], centred, 0, 0, 1):
            return _Deviation(x, inner.outputs[0], centred, epsilon, (inner, outer))
    return None


def _inverse_deviation(value: ir.Value) -> _Deviation | None:
    if reciprocal := made_by(value, "Reciprocal"):
        return _deviation(reciprocal.inputs[0])
    div = made_by(value, "Div")
    return _deviation(div.inputs[1]) if div and scalar_of(div.inputs[0]) == 1 else None


def _layernorm(rewriter: Rewriter, node: ir.Node) -> bool:
    if is_op(node, "Add"):
        return _keras_form(rewriter, node)
    for centred, divisor in both_orders(node)[: 1 if is_op(node, "Div") else 2]:
        found = _deviation(divisor) if is_op(node, "Div") else _inverse_deviation(divisor)
        if found is None or found.centred is not centred:
            continue
        if sole_consumer(divisor) is None:
            raise DeclinedError("its standard deviation is also needed as it is")
        shape = _normalized_shape(rewriter, found)
        last, gamma = _take_constant(node, "Mul", shape)
        last, beta = _take_constant(last, "Add", shape)
        _write(rewriter, last, found, shape, gamma, beta)
        return True
    return False


def _keras_form(rewriter: Rewriter, node: ir.Node) -> bool:
    for scaled, offset in both_orders(node):
        product, sub = made_by(scaled, "Mul"), made_by(offset, "Sub")
        moved = made_by(sub.inputs[1], "Mul") if sub else None
        if not (product and sub and moved):
            continue
        for x, factor in both_orders(product):
            k = made_by(factor, "Mul")
            for inverse, weight in both_orders(k) if k else ():
                found = _inverse_deviation(inverse)
                if found and found.x is x and set(moved.inputs) == {found.mean, factor}:
                    shape = _normalized_shape(rewriter, found)
                    gamma, beta = _parameter(weight, shape), _parameter(sub.inputs[0], shape)
                    if gamma is None or beta is None:
                        raise DeclinedError("its scale or shift does not fit the normalized axes")
                    _write(rewriter, node, found, shape, gamma, beta)
                    return True
    return False


def _normalized_shape(rewriter: Rewriter, found: _Deviation) -> tuple[int, ...]:
    dims = rewriter.shapes.dims(found.x)
    if dims is None:
        raise DeclinedError("the rank of its input is unknown")
    first, second = (_reduced_axes(rewriter, node, len(dims)) for node in found.reductions)
    if not first or first != second or first != list(range(first[0], len(dims))):
        raise DeclinedError("it does not normalize over the last axes")
    shape = static(dims[first[0] :])
    if shape is None:
        raise DeclinedError("the size of the normalized axes is unknown")
    return shape


def _reduced_axes(rewriter: Rewriter, node: ir.Node, rank: int) -> list[int]:
    axes = attribute(node, "axes") or static(rewriter.shapes.entries(input_at(node, 1))) or ()
    return sorted(axis % rank for axis in axes) if attribute(node, "keepdims", 1) else []


def _take_constant(
    last: ir.Node, op_type: str, shape: tuple[int, ...]
) -> tuple[ir.Node, np.ndarray | None]:
    """The next node and its constant, if it is such an op. Otherwise `last` stays the last."""
    reader = sole_consumer(last.outputs[0])
    if reader is not None and is_op(reader, op_type):
        for value in reader.inputs:
            if (constant := _parameter(value, shape)) is not None:
                return reader, constant
    return last, None


def _parameter(value: ir.Value | None, shape: tuple[int, ...]) -> np.ndarray | None:
    constant = constant_of(value)
    return constant if constant is not None and constant.shape == shape else None


def _write(
    rewriter: Rewriter,
    last: ir.Node,
    found: _Deviation,
    shape: tuple[int, ...],
    gamma: np.ndarray | None,
    beta: np.ndarray | None,
) -> None:
    if found.x.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16) or found.x.dtype is None:
        raise DeclinedError("the op's epsilon and statistics are only float32")
    rewriter.require_opset(_OPSET)
    scale = np.ones(shape, found.x.dtype.numpy()) if gamma is None else gamma
    constants = [
        rewriter.constant(last, array, f"{last.name}_{role}")
        for role, array in (("scale", scale), ("shift", beta))
        if array is not None
    ]
    rewriter.substitute(
        last, "LayerNormalization", found.x, *constants, axis=-len(shape), epsilon=found.epsilon
    )


def _sum_before_layernorm(rewriter: Rewriter, node: ir.Node) -> bool:
    """Where it knows their sizes, the runtime fuses the two into a kernel that is far slower."""
    add, total = made_by(node.inputs[0], "Add"), required_input(node, 0)
    if add is None or sole_consumer(total) is None or total.dtype != ir.DataType.FLOAT:
        return False
    if total.shape is None or total.shape.has_unknown_dim():
        return False
    if any(rewriter.shapes.rank(value) != 3 for value in add.inputs):
        return False
    rewriter.substitute(add, "Sum", *add.inputs)
    return True


KEEP_APART = Rule(
    "sum-before-layernorm",
    "Residual Add made a Sum, which the runtime keeps apart from the LayerNorm",
    ("LayerNormalization",),
    _sum_before_layernorm,
)
RULES = (
    Rule(
        "layernorm", "Spelled-out LayerNorm made one op", ("Div", "Mul", "Add"), _layernorm, _OPSET
    ),
)
