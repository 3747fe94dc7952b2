"""BatchNormalization, and arithmetic with a constant, as what they compute: x * scale + shift."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.query import attribute

Doubles = NDArray[np.float64]


def is_in_training(node: ir.Node) -> bool:
    """Before opset 14, only its further outputs say so."""
    return bool(attribute(node, "training_mode", 0)) or any(v.name for v in node.outputs[1:])


def batchnorm_scaling(node: ir.Node, parameters: Iterable[Doubles]) -> tuple[Doubles, Doubles]:
    """From the values of its inputs after the first. The results need not be finite."""
    gamma, beta, mean, variance = parameters
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return scale, beta - mean * scale


def arithmetic_scaling(
    node: ir.Node, x: ir.Value, constant: Doubles
) -> tuple[Doubles, Doubles] | None:
    """Of an Add, Sub, Mul or Div of x and a constant. None for constant / x."""
    one, zero, is_first = np.ones_like(constant), np.zeros_like(constant), node.inputs[0] is x
    match node.op_type:
        case "Add":
            return one, constant
        case "Sub":
            return (one, -constant) if is_first else (-one, constant)
        case "Mul":
            return constant, zero
    with np.errstate(all="ignore"):
        return (np.asarray(one / constant), zero) if is_first else None
