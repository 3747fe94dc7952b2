"""The layers that can be quantized, each seen as a matrix product: rows @ matrix + bias."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.fusion.groups import FusedGroup, find_groups
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    has_outputs_first,
    input_at,
    is_op,
    is_pointwise_conv,
    name_of,
    required_input,
)

Floats = NDArray[np.float32]

_SHORTEST_EMBEDDING = 8


@dataclass(frozen=True)
class Layer:
    """A node with constant float32 weights, and the nodes after it that share its precision."""

    node: ir.Node
    epilogue: tuple[ir.Node, ...]
    label: str

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def nodes(self) -> tuple[ir.Node, ...]:
        return (self.node, *self.epilogue)

    @property
    def input_name(self) -> str:
        return name_of(required_input(self.node, 0))

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def weights(self) -> Floats:
        return _required_constant(self.node.inputs[1])

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def channels(self) -> int:
        """Of the output."""
        raise NotImplementedError

    @property
    def depth(self) -> int:
        """The number of products in one sum."""
        return self.weights.size // self.channels

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.weights).all() and np.isfinite(self.bias()).all())

    @property
    def is_pointwise(self) -> bool:
        """A 2-D Conv that is a MatMul of each pixel."""
        return is_pointwise_conv(self.node, self.weights.shape)

    @property
    def is_depthwise(self) -> bool:
        """A 2-D Conv in which each channel is a group of its own."""
        is_2d = is_op(self.node, "Conv") and self.weights.ndim == 4
        return is_2d and self.weights.shape[1] == 1 and self.groups == self.channels > 1

    @property
    def channel_axis(self) -> int:
        """Of the input and the output."""
        return 1

    @property
    def rows_key(self) -> Hashable:
        """Equal for layers that multiply the same rows."""
        return self.name

    def matrix(self) -> Floats:
        """The weights, shaped (groups, depth, channels per group)."""
        raise NotImplementedError

    def bias(self) -> Floats:
        given = constant_of(input_at(self.node, 2))
        return np.zeros(self.channels, np.float32) if given is None else given

    def draw_rows(self, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
        """At most `count` of the rows in an input, shaped (groups, rows, depth)."""
        raise NotImplementedError


class Convolution(Layer):
    @property
    def channels(self) -> int:
        return int(self.weights.shape[0])

    def matrix(self) -> Floats:
        return self.weights.reshape(self.groups, -1, self.depth).transpose(0, 2, 1)

    def from_matrix(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix.transpose(0, 2, 1).reshape(self.weights.shape)

    def draw_rows(self, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
        kernel = np.array(self.weights.shape[2:])
        strides = np.array(attribute(self.node, "strides", [1] * len(kernel)))
        dilations = np.array(attribute(self.node, "dilations", [1] * len(kernel)))
        reach = (kernel - 1) * dilations + 1
        pads = self._pads(np.array(tensor.shape[2:]), reach, strides)
        padded = np.pad(tensor, [(0, 0), (0, 0), *pads]) if np.any(pads) else tensor
        spatial = tuple(range(2, tensor.ndim))
        windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(reach), axis=spatial)
        windows = windows[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]
        by_position = np.moveaxis(windows, 1, tensor.ndim - 1)
        grid = by_position.shape[: tensor.ndim - 1]
        chosen = np.unravel_index(_draw(math.prod(grid), count, random), grid)
        return by_position[chosen].reshape(-1, self.groups, self.depth).transpose(1, 0, 2)

    def _pads(
        self, sizes: NDArray[np.int64], reach: NDArray[np.int64], strides: NDArray[np.int64]
    ) -> list[tuple[int, int]]:
        mode = attribute(self.node, "auto_pad", "NOTSET")
        if mode in ("SAME_UPPER", "SAME_LOWER"):
            total = np.maximum((sizes - 1) // strides * strides + reach - sizes, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            return list(zip(before, total - before, strict=True))
        pads = attribute(self.node, "pads", [0] * 2 * len(sizes))
        return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))


class TransposedConvolution(Layer):
    """ONNX Runtime has no integer kernel for it, so only its weights can be quantized."""

    @property
    def channels(self) -> int:
        return int(self.weights.shape[1]) * self.groups


class Dense(Layer):
    """A Gemm, or a MatMul whose epilogue is the Add of its bias."""

    @property
    def channels(self) -> int:
        return int(self.weights.shape[0 if has_outputs_first(self.node) else 1])

    @property
    def channel_axis(self) -> int:
        return -1

    @property
    def rows_key(self) -> Hashable:
        return ("rows of", self.input_name)

    def matrix(self) -> Floats:
        weights = self.weights.T if has_outputs_first(self.node) else self.weights
        alpha = attribute(self.node, "alpha", 1.0)
        return (weights if alpha == 1 else np.float32(alpha) * weights)[None]

    def bias(self) -> Floats:
        added = _constant_operand(self.epilogue[0]) if self.epilogue else None
        given = super().bias() if added is None else added
        beta = np.float32(attribute(self.node, "beta", 1.0))
        return np.broadcast_to(beta * np.ravel(given), self.channels).astype(np.float32)

    def draw_rows(self, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
        rows = tensor.reshape(-1, self.depth)
        return rows[_draw(len(rows), count, random)][None]


class Table(Layer):
    """An embedding table: a Gather of whole rows. Each row is a channel."""

    @property
    def input_name(self) -> str:
        return name_of(required_input(self.node, 1))

    @property
    def weights(self) -> Floats:
        return _required_constant(self.node.inputs[0])

    @property
    def channels(self) -> int:
        return len(self.weights)

    def matrix(self) -> Floats:
        return self.weights.T[None]


def find_layers(model: ir.Model, tables: bool = False) -> dict[str, Layer]:
    """The layers of the main graph by name, in its order, after any tables."""
    found = [_as_table(node) for node in model.graph] if tables else []
    layers = (*found, *map(_as_layer, find_groups(model)))
    return {layer.name: layer for layer in layers if layer is not None}


def _as_table(node: ir.Node) -> Layer | None:
    weights = constant_of(node.inputs[0]) if is_op(node, "Gather") else None
    if weights is None or weights.dtype != np.float32 or weights.ndim != 2 or not weights.size:
        return None
    # Anchors and grids are looked up too, but have short rows and tolerate no error.
    is_embedding = weights.shape[1] >= _SHORTEST_EMBEDDING and attribute(node, "axis", 0) in (0, -2)
    return Table(node, (), "Gather") if is_embedding else None


def _as_layer(group: FusedGroup) -> Layer | None:
    node = group.anchor
    weights, bias = constant_of(node.inputs[1]), input_at(node, 2)
    if weights is None or weights.dtype != np.float32 or not weights.size:
        return None
    if constant_of(node.inputs[0]) is not None or (bias is not None and constant_of(bias) is None):
        return None
    if is_op(node, "Conv"):
        return Convolution(node, tuple(_integer_prefix(group)), group.label)
    if is_op(node, "ConvTranspose"):
        return TransposedConvolution(node, (), group.label)
    if weights.ndim != 2 or attribute(node, "transA", 0):
        return None
    layer = Dense(node, (), group.label)
    if is_op(node, "Gemm"):
        given = constant_of(bias)
        return layer if given is None or given.shape[:-1] in ((), (1,)) else None
    addend = _constant_operand(group.epilogue[0]) if group.epilogue else None
    if addend is not None and addend.shape == (layer.channels,):
        return Dense(node, group.epilogue[:1], group.label)
    return layer


def _integer_prefix(group: FusedGroup) -> Iterator[ir.Node]:
    """The part of a Conv's epilogue that integer kernels exist for."""
    for node in group.epilogue:
        is_residual = is_op(node, "Add") and _constant_operand(node) is None
        if not (is_residual or is_op(node, "Relu", "Clip", "LeakyRelu")):
            return
        yield node


def _constant_operand(node: ir.Node) -> Floats | None:
    """The constant that an Add adds."""
    operands = map(constant_of, node.inputs if is_op(node, "Add") else ())
    return next((array for array in operands if array is not None), None)


def _required_constant(value: ir.Value | None) -> Floats:
    array = constant_of(value)
    if array is None:
        raise ValueError(f"{value} is no constant")
    return array


def _draw(available: int, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    if available <= count:
        return np.arange(available)
    return np.sort(random.choice(available, count, replace=False))
