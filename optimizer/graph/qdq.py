"""Reads what a Q/DQ graph says about its activations, weights and biases."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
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


class NotLowerableError(Exception):
    """Says why a node is left to the runtime."""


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


def grid_of(node: ir.Node) -> Grid | None:
    """The grid of a Q or DQ node between float32 and uint8, with one scale for the tensor."""
    parameters = _parameters(node)
    if parameters is None:
        return None
    scale, zero_point = parameters
    if scale.size != 1 or zero_point.dtype != np.uint8 or scale.item() <= 0:
        return None
    return Grid(scale.item(), zero_point.item())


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
        raise NotLowerableError("its weights are not a constant with constant float32 scales")
    levels, scale, zero_point = found
    if levels.ndim != rank or levels.size == 0:
        raise NotLowerableError(
            f"its weights have shape {levels.shape}; the kernel takes {rank} axes"
        )
    if levels.dtype not in (np.int8, np.uint8):
        raise NotLowerableError(f"its weights are {levels.dtype}, not 8 bits wide")
    if scale.size not in (1, scale.shape[output_axis]):
        raise NotLowerableError("its weights' scales do not run along the output channels")

    scales = np.broadcast_to(scale.ravel().astype(np.float64), levels.shape[output_axis])
    return Weights(centred_weights(levels, zero_point), scales)


def centred_weights(levels: NDArray[Any], zero_point: NDArray[Any]) -> NDArray[np.int8]:
    if levels.dtype == np.int8 and not zero_point.any():
        return levels
    centred = levels.astype(np.int16) - zero_point
    if centred.min() < -128 or centred.max() > 127:
        raise NotLowerableError("its weights, less their zero point, do not fit in int8")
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
    for node in editor.model.graph:
        if not is_op(node, QUANTIZE) or is_constant(node.inputs[0]):
            continue
        levels = node.outputs[0]
        readers = [use.node for use in levels.uses()]
        if levels.is_graph_output() or not all(is_op(reader, DEQUANTIZE) for reader in readers):
            continue
        members = [node, *readers]
        zero_points = [p[1] for p in map(_parameters, members) if p and p[1].dtype == np.int8]
        if len(zero_points) != len(members):
            continue
        for member, zero_point in zip(members, zero_points, strict=True):
            shifted = (zero_point.astype(np.int16) + 128).astype(np.uint8)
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


def _parameters(node: ir.Node) -> tuple[NDArray[np.float32], NDArray[Any]] | None:
    """A Q or DQ node's scale and zero point, where they are constant, float32 and not in blocks."""
    scale = constant_of(input_at(node, 1))
    if scale is None or scale.dtype != np.float32 or not np.isfinite(scale).all():
        return None
    if attribute(node, "block_size", 0):
        return None
    source_type, output_type = required_input(node, 0).dtype, attribute(node, "output_dtype", 0)
    level_type: ir.DataType | None
    if is_op(node, QUANTIZE):
        real_type, level_type = source_type, ir.DataType(output_type or ir.DataType.UINT8)
    else:
        real_type, level_type = output_type, source_type
    if real_type and real_type != ir.DataType.FLOAT:
        return None
    if input_at(node, 2) is not None:
        zero_point = constant_of(node.inputs[2])
    else:
        zero_point = np.zeros(scale.shape, level_type.numpy()) if level_type else None
    return None if zero_point is None else (scale, zero_point)


def _parameters_against(node: ir.Node, rank: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The same, shaped to broadcast against a tensor of this rank."""
    if (parameters := _parameters(node)) is None:
        return None
    scale, zero_point = parameters
    shape = [1] * rank
    if scale.size > 1:
        shape[attribute(node, "axis", 1)] = -1
    return scale.reshape(shape), zero_point.reshape(shape)


def _dequantized_constant(
    value: ir.Value | None,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None:
    """The levels, scale and zero point behind a DQ node."""
    node = made_by(value, DEQUANTIZE)
    levels = _constant_levels(node.inputs[0]) if node is not None else None
    if node is None or levels is None:
        return None
    parameters = _parameters_against(node, levels.ndim)
    return None if parameters is None else (levels, *parameters)


def _constant_levels(value: ir.Value | None) -> NDArray[Any] | None:
    """Models that were trained with quantization keep their weights in float, behind a Q node."""
    node = made_by(value, QUANTIZE)
    if node is None:
        return constant_of(value)
    real = constant_of(node.inputs[0])
    parameters = _parameters_against(node, real.ndim) if real is not None else None
    if real is None or parameters is None or parameters[1].dtype not in (np.int8, np.uint8):
        return None
    scale, zero_point = parameters
    limits = np.iinfo(zero_point.dtype)
    levels = np.clip(np.rint(real / scale) + zero_point, limits.min, limits.max)
    return np.asarray(levels, zero_point.dtype)
