"""RmsNorm: x / sqrt(mean(x^2) + epsilon) * gain along the last axis, as one op or spelled out."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    known_rank,
    made_by,
    other_input,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native.native_op import (
    Body,
    Context,
    Match,
    NativeOp,
    Usage,
    along_last_axis,
)

# From the Sqrt to the gain's Mul, there may be a reciprocal and the Mul by it.
_MOST_STEPS_AFTER_ROOT = 3


@dataclass(frozen=True)
class RmsNorm:
    nodes: list[ir.Node]
    source: ir.Value
    gain: ir.Value
    epsilon: float


def norm_behind(result: ir.Value) -> RmsNorm | None:
    """The norm that writes this value, if nothing else reads its steps."""
    if node := made_by(result, "RMSNormalization"):
        source, epsilon = required_input(node, 0), attribute(node, "epsilon", 1e-5)
        whole = RmsNorm([node], source, required_input(node, 1), epsilon)
        return _checked(whole, [attribute(node, "axis", -1)])
    node = made_by(result, "Mul")
    for unit in node.inputs if node else ():
        if node and unit and (found := _spelled_out(node, unit)):
            return found
    return None


def _spelled_out(scaling: ir.Node, unit: ir.Value) -> RmsNorm | None:
    division = made_by(unit, "Div", "Mul")
    if division is None:
        return None
    source, root, steps = required_input(division, 0), division.inputs[1], [division, scaling]
    if is_op(division, "Mul"):
        inverse = next(filter(None, map(_reciprocal_behind, division.inputs)), None)
        if inverse is None:
            return None
        source, root = other_input(division, inverse.outputs[0]), inverse.inputs[-1]
        steps.insert(0, inverse)
    sqrt = made_by(root, "Sqrt")
    add = made_by(sqrt.inputs[0], "Add") if sqrt else None
    mean = (
        next((made_by(v, "ReduceMean") for v in add.inputs if _number(v) is None), None)
        if add
        else None
    )
    square = made_by(mean.inputs[0], "Pow", "Mul") if mean else None
    if not (sqrt and add and mean and square) or square.inputs[0] is not source:
        return None
    is_square = (
        _number(square.inputs[1]) == 2 if is_op(square, "Pow") else square.inputs[1] is source
    )
    epsilon, nodes = _number(other_input(add, mean.outputs[0])), [square, mean, add, sqrt, *steps]
    is_private = all(sole_consumer(node.outputs[0]) for node in nodes[:-1])
    if not (is_square and epsilon and is_private and attribute(mean, "keepdims", 1)):
        return None
    axes = attribute(mean, "axes", constant_of(input_at(mean, 1)))
    found = RmsNorm(nodes, source, other_input(scaling, unit), epsilon)
    return None if axes is None else _checked(found, list(axes))


def _reciprocal_behind(value: ir.Value | None) -> ir.Node | None:
    node = made_by(value, "Reciprocal", "Div")
    return node if node and (len(node.inputs) == 1 or _number(node.inputs[0]) == 1) else None


def _number(value: ir.Value | None) -> float | None:
    array = constant_of(value)
    return float(array.item()) if array is not None and array.shape in ((), (1,)) else None


def _checked(norm: RmsNorm, axes: list[int]) -> RmsNorm | None:
    gain, source = constant_of(norm.gain), norm.source
    if gain is None or gain.ndim != 1 or gain.size < 2 or gain.dtype != np.float32:
        return None
    is_along_rows = axes in ([-1], [(known_rank(source) or 0) - 1])
    is_widened = source.shape is not None and list(source.shape)[-1:] in ([], [1])
    is_float = source.dtype in (None, ir.DataType.FLOAT)
    if not (is_along_rows and is_float and 0 < norm.epsilon < np.inf) or is_widened:
        return None
    declare(source, ir.DataType.FLOAT)
    return norm


def root_mean_square(opset: int) -> str:
    """The lines of a body that compute `rms` from `input`."""
    return f"""
        along_rows = Constant <value_ints = [-1]> ()
        squares = Mul (input, input)
        power = ReduceMean {along_last_axis(opset, "squares", "along_rows")}
        least_power = Constant <value_float: float = @epsilon> ()
        safe_power = Add (power, least_power)
        rms = Sqrt (safe_power)
    """


def _body(usage: Usage) -> Body:
    return Body(root_mean_square(usage.opset) + "unit = Div (input, rms) output = Mul (unit, gain)")


def _match(start: ir.Node, context: Context) -> Match | None:
    node: ir.Node | None = start
    for _ in range(_MOST_STEPS_AFTER_ROOT + 1):
        if node is None:
            break
        if (norm := norm_behind(node.outputs[0])) and start in norm.nodes:
            attributes = {"epsilon": norm.epsilon}
            return Match(norm.nodes, [norm.source, norm.gain], attributes, "RMSNorm", to_float=True)
        node = sole_consumer(node.outputs[0])
    return None


OP = NativeOp(
    "RmsNorm",
    _body,
    lambda node: is_op(node, "Sqrt", "RMSNormalization"),
    _match,
    inputs=("input", "gain"),
    is_row_wise=True,
    is_exact=False,
)
