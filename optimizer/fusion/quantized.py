"""Reads the parameters of QuantizeLinear and DequantizeLinear nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.fusion.rule import DeclinedError
from fusewright.optimizer.graph.query import attribute, constant_of, input_at, is_op, required_input

_EIGHT_BITS = (ir.DataType.INT8, ir.DataType.UINT8)


@dataclass(frozen=True)
class Quantized:
    """real = (integers - zero_point) * scale. Both are scalars, or vectors along `axis`."""

    integers: ir.Value
    scale: NDArray[np.float32]
    zero_point: NDArray[Any]
    axis: int | None

    def same_grid(self, other: "Quantized") -> bool:
        return (
            self.axis == other.axis
            and self.zero_point.dtype == other.zero_point.dtype
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )


def quantized_at(node: ir.Node) -> Quantized:
    """The 8-bit side of a QuantizeLinear or DequantizeLinear."""
    integers = node.outputs[0] if is_op(node, "QuantizeLinear") else required_input(node, 0)
    if attribute(node, "block_size", 0):
        raise DeclinedError(f"'{node.name}' has a scale for each block")
    if integers.dtype not in _EIGHT_BITS or integers.dtype is None:
        raise DeclinedError(f"'{node.name}' does not work on 8-bit integers")
    scale, zero_point = constant_of(node.inputs[1]), constant_of(input_at(node, 2))
    if scale is None or (zero_point is None and input_at(node, 2) is not None):
        raise DeclinedError(f"the scale or zero point of '{node.name}' is not constant")
    output_type = attribute(node, "output_dtype") or ir.DataType.FLOAT
    if scale.dtype != np.float32 or output_type not in (ir.DataType.FLOAT, *_EIGHT_BITS):
        raise DeclinedError(f"'{node.name}' does not work in float32")
    if zero_point is None:
        zero_point = np.zeros(scale.shape, integers.dtype.numpy())
    if scale.size == 1:
        return Quantized(integers, scale.reshape(()), zero_point.reshape(()), None)
    return Quantized(integers, scale, zero_point, attribute(node, "axis", 1))
