"""Reads what a Q/DQ graph says about its activations, weights and biases."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    constant_shape,
    input_at,
    is_constant,
    is_op,
    made_by,
    name_of,
    required_input,
    sole_consumer,
)

QUANTIZE = "QuantizeLinear"
DEQUANTIZE = "DequantizeLinear"
# In a QuantizeLinear's `meta`: its range stands for no Relu or Clip, so a kernel need not clamp.
ONLY_ROUNDS = "fusewright.only_rounds"
_EIGHT_BITS = (ir.DataType.INT8, ir.DataType.UINT8)


@dataclass(frozen=True)
class Quantized:
    """real = (levels - zero_point) * scale. Both are scalars, or vectors along `axis`."""

    levels: ir.Value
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

    def against(self, rank: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """The scale and the zero point, shaped to broadcast against a tensor of this rank."""
        shape = [-1 if self.axis in (axis, axis - rank) else 1 for axis in range(rank)]
        return self.scale.reshape(shape), self.zero_point.reshape(shape)


@dataclass(frozen=True)
class Grid:
    """The values that a uint8 tensor can stand for: (level - zero_point) * scale."""

    scale: float
    zero_point: int

    @property
    def bounds(self) -> tuple[float, float]:
        return -self.zero_point * self.scale, (255 - self.zero_point) * self.scale


@dataclass(frozen=True)
class Activation:
    levels: ir.Value
    grid: Grid


@dataclass(frozen=True)
class Weights:
    levels: NDArray[np.int8]
    scales: NDArray[np.float64]
    """One for each output channel."""


def level_type(node: ir.Node) -> ir.DataType | None:
    """Of the levels that a Q node writes or a DQ node reads."""
    if (zero_point := input_at(node, 2)) is not None:
        tensor = ir.convenience.get_const_tensor(zero_point)
        return zero_point.dtype if tensor is None else tensor.dtype
    if is_op(node, QUANTIZE):
        return ir.DataType(attribute(node, "output_dtype", 0) or ir.DataType.UINT8)
    return required_input(node, 0).dtype


def quantized_at(node: ir.Node, any_width: bool = False) -> Quantized:
    """The integer side of a Q or DQ node. Raises DeclinedError."""
    source = required_input(node, 0)
    levels = node.outputs[0] if is_op(node, QUANTIZE) else source
    if attribute(node, "block_size", 0):
        raise DeclinedError(f"'{node.name}' has a scale for each block")
    dtype = level_type(node)
    if dtype is None or not (any_width or levels.dtype in _EIGHT_BITS):
        raise DeclinedError(f"'{node.name}' does not work on 8-bit integers")
    scale, zero_point = constant_of(input_at(node, 1)), constant_of(input_at(node, 2))
    if scale is None or (zero_point is None and input_at(node, 2) is not None):
        raise DeclinedError(f"the scale or zero point of '{node.name}' is not constant")
    real_type = source.dtype if is_op(node, QUANTIZE) else attribute(node, "output_dtype")
    if scale.dtype != np.float32 or (real_type and real_type != ir.DataType.FLOAT):
        raise DeclinedError(f"'{node.name}' does not work in float32")
    if zero_point is None:
        zero_point = np.zeros(scale.shape, dtype.numpy())
    if scale.size == 1:
        return Quantized(levels, scale.reshape(()), zero_point.reshape(()), None)
    return Quantized(levels, scale, zero_point, attribute(node, "axis", 1))


def grid_of(node: ir.Node) -> Grid | None:
    """The grid of a Q or DQ node between float32 and uint8, with one scale for the tensor."""
    found = _if_readable(node)
    if not found or found.axis is not None or found.zero_point.dtype != np.uint8:
        return None
    return Grid(found.scale.item(), found.zero_point.item()) if found.scale > 0 else None


def activation_behind(value: ir.Value | None) -> Activation | None:
    node = made_by(value, DEQUANTIZE)
    grid = grid_of(node) if node is not None else None
    if node is None or grid is None:
        return None
    return Activation(required_input(node, 0), grid)


def quantize_after(node: ir.Node) -> tuple[ir.Node, Grid] | None:
    """The Q node to uint8 that alone reads the node's output."""
    reader = sole_consumer(node.outputs[0])
    grid = grid_of(reader) if reader is not None and is_op(reader, QUANTIZE) else None
    return (reader, grid) if reader is not None and grid else None


def weights_behind(value: ir.Value, rank: int, output_axis: int) -> Weights:
    found = _dequantized_constant(value)
    if found is None:
        raise DeclinedError("its weights are not a constant with constant float32 scales")
    levels, scale, zero_point = found
    if levels.ndim != rank or levels.size == 0:
        raise DeclinedError(f"its weights have shape {levels.shape}; the kernel takes {rank} axes")
    if levels.dtype not in (np.int8, np.uint8):
        raise DeclinedError(f"its weights are {levels.dtype}, not 8 bits wide")
    if scale.size not in (1, scale.shape[output_axis]):
        raise DeclinedError("its weights' scales do not run along the output channels")

    scales = np.broadcast_to(scale.ravel().astype(np.float64), levels.shape[output_axis])
    return Weights(centred_weights(levels, zero_point), scales)


def centred_weights(levels: NDArray[Any], zero_point: NDArray[Any]) -> NDArray[np.int8]:
    if levels.dtype == np.int8 and not zero_point.any():
        return levels
    centred = levels.astype(np.int16) - zero_point
    if centred.min() < -128 or centred.max() > 127:
        raise DeclinedError("its weights, less their zero point, do not fit in int8")
    return np.asarray(centred, np.int8)


def real_constant(value: ir.Value | None) -> NDArray[np.float64] | None:
    """A constant's values, whether it is stored in float or behind a DequantizeLinear."""
    if (array := constant_of(value)) is not None:
        return array.astype(np.float64)
    if (found := _dequantized_constant(value)) is None:
        return None
    levels, scale, zero_point = found
    return np.asarray((levels.astype(np.float64) - zero_point.astype(np.float64)) * scale)


def make_activations_unsigned(editor: Editor) -> None:
    """Shift int8 activations to uint8, which loses nothing, where only DQ nodes read them."""
    for node in editor.model.graph.all_nodes():
        if not is_op(node, QUANTIZE) or is_constant(node.inputs[0]):
            continue
        levels = node.outputs[0]
        readers = [use.node for use in levels.uses()]
        if levels.is_graph_output() or not all(is_op(reader, DEQUANTIZE) for reader in readers):
            continue
        members = [node, *readers]
        found = [q for q in map(_if_readable, members) if q and q.zero_point.dtype == np.int8]
        if len(found) != len(members):
            continue
        for member, signed in zip(members, found, strict=True):
            shape = constant_shape(input_at(member, 2) or member.inputs[1]) or ()
            shifted = (signed.zero_point.astype(np.int16) + 128).astype(np.uint8).reshape(shape)
            member.resize_inputs(3)
            member.replace_input_with(2, editor.constant(shifted, f"{name_of(member)}_zero_point"))
        node.attributes.pop("output_dtype", None)
        levels.type = ir.TensorType(ir.DataType.UINT8)  # Setting dtype would reach its clones.


def declare_both_ends(graph: ir.Graph) -> None:
    """Of each Q and DQ node that has a grid."""
    for node in graph:
        if is_op(node, QUANTIZE, DEQUANTIZE) and grid_of(node):
            ends = (required_input(node, 0), node.outputs[0])
            real, levels = ends if is_op(node, QUANTIZE) else ends[::-1]
            declare(real, ir.DataType.FLOAT)
            declare(levels, ir.DataType.UINT8)


def _if_readable(node: ir.Node | None) -> Quantized | None:
    with suppress(DeclinedError):
        if node and np.isfinite((found := quantized_at(node, any_width=True)).scale).all():
            return found
    return None


def _dequantized_constant(
    value: ir.Value | None,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None:
    """The levels, scale and zero point behind a DQ node."""
    found = _if_readable(made_by(value, DEQUANTIZE))
    levels = _constant_levels(found.levels) if found else None
    return (levels, *found.against(levels.ndim)) if found and levels is not None else None


def _constant_levels(value: ir.Value | None) -> NDArray[Any] | None:
    """Models that were trained with quantization keep their weights in float, behind a Q node."""
    node = made_by(value, QUANTIZE)
    if node is None:
        return constant_of(value)
    real, found = constant_of(node.inputs[0]), _if_readable(node)
    if real is None or found is None or found.zero_point.dtype not in (np.int8, np.uint8):
        return None
    scale, zero_point = found.against(real.ndim)
    limits = np.iinfo(zero_point.dtype)
    levels = np.clip(np.rint(real / scale) + zero_point, limits.min, limits.max)
    return np.asarray(levels, zero_point.dtype)
