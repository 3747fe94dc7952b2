"""What a BatchNormalization computes outside training: x * scale + shift."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.query import attribute

Doubles = NDArray[np.float64]


def is_in_training(node: ir.Node) -> bool:
    """Before opset 14, only its further outputs say so."""
    return bool(attribute(node, "training_mode", 0)) or any(v.name for v in node.outputs[1:])


def scale_and_shift(node: ir.Node, parameters: Iterable[Doubles]) -> tuple[Doubles, Doubles]:
    """From the values of its inputs after the first. The results need not be finite."""
    gamma, beta, mean, variance = parameters
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return scale, beta - mean * scale
