"""A layer: a node with weights, seen as a matrix product, rows @ matrix + bias.

Fusion, the quantizer, lowering and the report all read a layer through these classes. A new kind is
one subclass and its entry in `KINDS` or `OTHER_KINDS`.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.bodies import Holders, graphs_within
from fusewright.optimizer.graph.epilogue import FusedGroup, group_at
from fusewright.optimizer.graph.phases import Phases
from fusewright.optimizer.graph.qdq import DEQUANTIZE
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    constant_shape,
    first_used_output,
    has_outputs_first,
    input_at,
    is_constant,
    is_op,
    is_pointwise_conv,
    made_by,
    name_of,
    other_input,
    required_input,
    sole_consumer,
)

Floats = NDArray[np.float32]

# The standard's layers that take integers, and the layer that each computes.
INTEGER_LAYER_OPS = {
    "ConvInteger": "Conv",
    "QLinearConv": "Conv",
    "MatMulInteger": "MatMul",
    "QLinearMatMul": "MatMul",
}
# Anchors and grids are looked up too, but have short rows and tolerate no error.
SHORTEST_EMBEDDING = 8


@dataclass(frozen=True)
class Layer:
    """A node, and those after it that share its precision. Sizes need constant weights."""

    op_types: ClassVar[tuple[str, ...]]
    domains: ClassVar[tuple[str, ...]] = ("", "ai.onnx")
    input_index: ClassVar[int] = 0
    weights_index: ClassVar[int] = 1

    node: ir.Node
    epilogue: tuple[ir.Node, ...] = ()
    within: Holders = ()
    twins: tuple["Layer", ...] = ()
    """Those with the same weights elsewhere in the same If, Loop or Scan. They take its form."""

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def nodes(self) -> tuple[ir.Node, ...]:
        return (self.node, *self.epilogue)

    @property
    def with_twins(self) -> tuple["Layer", ...]:
        return (self, *self.twins)

    @property
    def input(self) -> ir.Value:
        return required_input(self.node, self.input_index)

    @property
    def input_name(self) -> str:
        return name_of(self.input)

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[first_used_output(self.nodes[-1])]

    @property
    def weights_value(self) -> ir.Value:
        return required_input(self.node, self.weights_index)

    @property
    def weights(self) -> Floats:
        if (array := constant_of(self.weights_value)) is None:
            raise ValueError(f"the weights of '{self.name}' are no constant")
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weights."""
        return constant_shape(self.weights_value) or self.weights.shape

    @property
    def size(self) -> int:
        """The number of its weights."""
        return math.prod(self.shape)

    @property
    def bias_slot(self) -> tuple[ir.Node, int]:
        """The node that reads the bias, or would, and the index of that input."""
        return self.node, 2

    @property
    def bias_value(self) -> ir.Value | None:
        return input_at(*self.bias_slot)

    @property
    def alpha(self) -> float:
        """The factor of the product."""
        return float(attribute(self.node, "alpha", 1.0))

    @property
    def beta(self) -> float:
        """The factor of the bias."""
        return float(attribute(self.node, "beta", 1.0))

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def output_axis(self) -> int:
        """The axis of the weights that runs along the output's channels."""
        return 0 if has_outputs_first(self.node) else 1

    @property
    def channels(self) -> int:
        """Of the output."""
        return self.shape[self.output_axis]

    @property
    def depth(self) -> int:
        """The number of products in one sum."""
        return math.prod(self.shape) // self.channels

    @property
    def is_quantizable(self) -> bool:
        if not _is_float_constant(self.weights_value):
            return False
        return self.bias_value is None or is_constant(self.bias_value)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.weights).all() and np.isfinite(self.bias()).all())

    @property
    def is_pointwise(self) -> bool:
        """A 2-D Conv that is a MatMul of each pixel."""
        return is_pointwise_conv(self.node, self.shape)

    @property
    def is_depthwise(self) -> bool:
        """A 2-D Conv in which each channel is a group of its own."""
        is_2d = is_op(self.node, "Conv") and len(self.shape) == 4
        return is_2d and self.shape[1] == 1 and self.groups == self.channels > 1

    @property
    def rows_key(self) -> Hashable:
        """Equal for layers that multiply the same rows."""
        return self.name

    def epilogue_in(self, group: FusedGroup) -> tuple[ir.Node, ...]:
        """The nodes of its group that share its precision."""
        return self.epilogue

    def by_channel(self) -> Floats:
        """The weights as they are stored, in the shape (1, any, length of the output axis)."""
        moved = np.moveaxis(self.weights, self.output_axis, -1)
        return moved.reshape(1, -1, moved.shape[-1])

    def matrix(self) -> Floats:
        """The weights, shaped (groups, depth, channels per group)."""
        raise NotImplementedError

    def bias(self) -> Floats:
        given = constant_of(self.bias_value)
        return np.zeros(self.channels, np.float32) if given is None else given

    def draw_rows(self, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
        """At most `count` of the rows in an input, shaped (groups, rows, depth)."""
        raise NotImplementedError


class Convolution(Layer):
    op_types = ("Conv",)

    def epilogue_in(self, group: FusedGroup) -> tuple[ir.Node, ...]:
        def has_integer_kernel(node: ir.Node) -> bool:
            is_residual = is_op(node, "Add") and not any(map(is_constant, node.inputs))
            return is_residual or is_op(node, "Relu", "Clip", "LeakyRelu")

        return tuple(takewhile(has_integer_kernel, group.epilogue))

    def matrix(self) -> Floats:
        return self.weights.reshape(self.groups, -1, self.depth).transpose(0, 2, 1)

    def from_matrix(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix.transpose(0, 2, 1).reshape(self.shape)

    def draw_rows(self, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
        kernel = np.array(self.shape[2:])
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


class TransposedConvolution(Convolution):
    """Its matrix, bias and rows are those of the Conv that computes its phases: see `phases.py`."""

    op_types = ("ConvTranspose",)

    @property
    def channels(self) -> int:
        return self.shape[1] * self.groups

    @property
    def phases(self) -> Phases:
        return Phases.of(self.node, self.shape)

    @property
    def depth(self) -> int:
        return math.prod(self.phases.shape(self.shape)[1:])

    def matrix(self) -> Floats:
        weights = self.phases.weights(self.weights)
        return weights.reshape(self.groups, -1, self.depth).transpose(0, 2, 1)

    def from_matrix(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix.transpose(0, 2, 1).reshape(self.phases.shape(self.shape))

    def bias(self) -> Floats:
        return self.phases.bias(super().bias())

    def draw_rows(self, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
        return Convolution(self.phases.stand_in(self.shape)).draw_rows(tensor, count, random)


class Dense(Layer):
    """A Gemm, or a MatMul whose epilogue is the Add of its bias."""

    op_types = ("Gemm", "MatMul")

    @property
    def bias_slot(self) -> tuple[ir.Node, int]:
        if not self.epilogue:
            return super().bias_slot
        return self.epilogue[0], 0 if is_constant(self.epilogue[0].inputs[0]) else 1

    @property
    def is_quantizable(self) -> bool:
        if not super().is_quantizable or attribute(self.node, "transA", 0):
            return False
        bias = constant_of(self.bias_value)
        return len(self.shape) == 2 and (bias is None or bias.shape[:-1] in ((), (1,)))

    @property
    def rows_key(self) -> Hashable:
        return ("rows of", self.input_name)

    def matrix(self) -> Floats:
        weights = self.weights if self.output_axis else self.weights.T
        return (weights if self.alpha == 1 else np.float32(self.alpha) * weights)[None]

    def bias(self) -> Floats:
        given = np.float32(self.beta) * np.ravel(super().bias())
        return np.broadcast_to(given, self.channels).astype(np.float32)

    def draw_rows(self, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
        rows = tensor.reshape(-1, self.depth)
        return rows[_draw(len(rows), count, random)][None]


class EmbeddingTable(Layer):
    """An embedding table: a Gather of whole rows. Each row is a channel."""

    op_types = ("Gather",)
    input_index, weights_index, output_axis = 1, 0, 0

    @property
    def is_quantizable(self) -> bool:
        if not super().is_quantizable or attribute(self.node, "axis", 0) not in (0, -2):
            return False
        return len(self.shape) == 2 and self.depth >= SHORTEST_EMBEDDING

    def matrix(self) -> Floats:
        return self.weights.T[None]


class Recurrent(Layer):
    """It has two matrices, for its input and for its state, each (directions, channels, depth)."""

    op_types = ("LSTM", "GRU", "RNN")
    output_axis = 1

    @property
    def state_weights(self) -> Floats:
        if (array := constant_of(self.node.inputs[2])) is None:
            raise ValueError(f"the weights of '{self.name}' are no constant")
        return array

    @property
    def size(self) -> int:
        return super().size + self.state_weights.size

    @property
    def bias_slot(self) -> tuple[ir.Node, int]:
        return self.node, 3

    @property
    def is_quantizable(self) -> bool:
        """ONNX Runtime refuses any `layout` but the default."""
        has_weights = super().is_quantizable and _is_float_constant(self.node.inputs[2])
        return has_weights and not attribute(self.node, "layout", 0)

    @property
    def is_finite(self) -> bool:
        return super().is_finite and bool(np.isfinite(self.state_weights).all())


# Those that are one product, and have an epilogue.
KINDS: tuple[type[Layer], ...] = (Convolution, TransposedConvolution, Dense)
OTHER_KINDS: tuple[type[Layer], ...] = (EmbeddingTable, Recurrent)
LAYER_OPS = tuple(op_type for kind in KINDS for op_type in kind.op_types)


def kind_of(node: ir.Node) -> type[Layer] | None:
    return next((k for k in KINDS if node.op_type in k.op_types and node.domain in k.domains), None)


def layer_at(node: ir.Node) -> Layer:
    """With a MatMul's bias Add. The node may be in any graph, and its weights in any form."""
    if (kind := kind_of(node)) is None:
        raise ValueError(f"{node.op_type} node '{node.name}' is no layer")
    add = bias_add_of(node)
    return kind(node, (add,) if add else ())


def find_groups(model: ir.Model) -> list[FusedGroup]:
    """A group for every layer of the main graph, in order, whether or not it has weights."""
    return _groups_in(model.graph)


def _groups_in(graph: ir.Graph) -> list[FusedGroup]:
    taken: set[ir.Node] = set()
    groups = []
    # Of two layers that meet in an Add the later one takes it: the other's result is ready by then.
    for node in filter(kind_of, reversed(graph)):
        groups.append(group_at(node, taken))
        taken.update(groups[-1].epilogue)
    return groups[::-1]


def find_layers(model: ir.Model) -> dict[str, Layer]:
    """The main graph's quantizable products by name, in its order."""
    return {layer.name: layer for layer in _layers_in(model.graph) if isinstance(layer, KINDS)}


def every_layer(model: ir.Model) -> dict[str, Layer]:
    """The quantizable layers of all kinds by name, in the order in which they run."""
    found = {
        layer.node: replace(layer, within=holders)
        for graph, holders in graphs_within(model.graph)
        for layer in _layers_in(graph)
    }
    return {name_of(node): found[node] for node in model.graph.all_nodes() if node in found}


def _layers_in(graph: ir.Graph) -> Iterator[Layer]:
    found = [kind(node) for kind in OTHER_KINDS for node in graph if is_op(node, *kind.op_types)]
    for group in _groups_in(graph):
        layer = layer_at(group.anchor)
        if not is_constant(layer.input):
            found.append(replace(layer, epilogue=layer.epilogue_in(group)))
    return (layer for layer in found if layer.is_quantizable)


def _is_float_constant(value: ir.Value | None) -> bool:
    """Without reading the data."""
    tensor = ir.convenience.get_const_tensor(value) if value and is_constant(value) else None
    return tensor is not None and tensor.dtype == ir.DataType.FLOAT and tensor.size > 0


def is_int8_layer(node: ir.Node) -> bool:
    if kind_of(node):
        return all(made_by(value, DEQUANTIZE) is not None for value in node.inputs[:2])
    return is_op(node, *INTEGER_LAYER_OPS)


def bias_add_of(node: ir.Node) -> ir.Node | None:
    """The Add of one constant for each column, where only that reads a MatMul with weights."""
    add = sole_consumer(node.outputs[0]) if is_op(node, "MatMul") else None
    if add is None or not is_op(add, "Add"):
        return None
    weights, bias = map(constant_shape, (node.inputs[1], other_input(add, node.outputs[0])))
    return add if weights and len(weights) == 2 and bias == weights[1:] else None


def matmul_biased_by(node: ir.Node) -> ir.Node | None:
    """The MatMul whose `bias_add_of` is the node."""
    return next((before for before in node.predecessors() if bias_add_of(before) is node), None)


def _draw(available: int, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    if available <= count:
        return np.arange(available)
    return np.sort(random.choice(available, count, replace=False))
