"""Activations that exporters spell out, made one op again.

    Gelu(x)       =  x / 2 * (1 + erf(x / sqrt(2)))
    Gelu(x, tanh) =  x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
    HardSwish(x)  =  x * clip(x + 3, 0, 6) / 6  =  x * HardSigmoid(x, 1/6, 1/2)

The factors may come in any order. A constant that is off by more than its rounding is no match.
"""

from collections.abc import Iterator
from math import pi, sqrt

import onnx_ir as ir

from fusewright.optimizer.fusion.expressions import (
    both_orders,
    factors_of,
    is_close,
    is_polynomial,
    scalar_of,
)
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    attribute,
    input_at,
    made_by,
    required_input,
    sole_consumer,
)

_GELU_OPSET = 20
_HARDSWISH_OPSET = 14
_GELU_ARGUMENTS = {
    "Erf": (0, 1 / sqrt(2)),
    "Tanh": (0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi)),
}


def _gated(node: ir.Node) -> Iterator[tuple[float, ir.Value, ir.Value]]:
    """The ways to read the node as coefficient * x * gate."""
    coefficient, factors = factors_of(node)
    if len(factors) == 2:
        yield coefficient, factors[0], factors[1]
        yield coefficient, factors[1], factors[0]


def _check(x: ir.Value, gate: ir.Value) -> None:
    if x.dtype == ir.DataType.DOUBLE:
        raise DeclinedError("the runtime has no such kernel for float64")
    if sole_consumer(gate) is None:
        raise DeclinedError(f"'{gate.name}' is also needed as it is")


def _gelu(rewriter: Rewriter, node: ir.Node) -> bool:
    for coefficient, x, gate in _gated(node):
        add = made_by(gate, "Add")
        for value, _ in both_orders(add) if add else ():
            curve = made_by(value, *_GELU_ARGUMENTS)
            if (
                curve is not None
                and is_polynomial(gate, value, 0.5, 0.5, times=coefficient)
                and is_polynomial(required_input(curve, 0), x, *_GELU_ARGUMENTS[curve.op_type])
            ):
                _check(x, gate)
                rewriter.require_opset(_GELU_OPSET)
                approximate = "tanh" if curve.op_type == "Tanh" else "none"
                rewriter.substitute(node, "Gelu", x, approximate=approximate)
                return True
    return False


def _hardswish(rewriter: Rewriter, node: ir.Node) -> bool:
    for coefficient, x, gate in _gated(node):
        if _is_hard_gate(coefficient, x, gate):
            _check(x, gate)
            rewriter.require_opset(_HARDSWISH_OPSET)
            rewriter.substitute(node, "HardSwish", x)
            return True
    return False


def _is_hard_gate(coefficient: float, x: ir.Value, gate: ir.Value) -> bool:
    if sigmoid := made_by(gate, "HardSigmoid"):
        return (
            sigmoid.inputs[0] is x
            and coefficient == 1
            and is_close(attribute(sigmoid, "alpha", 0.2), 1 / 6, x)
            and attribute(sigmoid, "beta", 0.5) == 0.5
        )
    clip = made_by(gate, "Clip")
    return (
        clip is not None
        and (scalar_of(input_at(clip, 1)), scalar_of(input_at(clip, 2))) == (0, 6)
        and is_close(coefficient, 1 / 6, x)
        and is_polynomial(required_input(clip, 0), x, 3, 1)
    )


RULES = (
    Rule("gelu", "Spelled-out GELU made one op", ("Mul", "Div"), _gelu, _GELU_OPSET),
    Rule(
        "hardswish",
        "Spelled-out HardSwish made one op",
        ("Mul", "Div"),
        _hardswish,
        _HARDSWISH_OPSET,
    ),
)
