"""A ConvTranspose as an ordinary Conv, for which integer kernels exist.

Along an axis of stride s, before the pads are cut off, a ConvTranspose computes

    y[j * s + r]  =  sum over t of  x[j - t] * w[t * s + r]

For each phase r that is a Conv of stride 1. So one Conv with s times the channels computes all
phases. They are then interleaved and cropped, channels-last, where that moves the least.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.editor import Editor, Emitter, take_over
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    constant_shape,
    input_at,
    is_op,
    name_of,
    producer_of,
    required_input,
)

ENDS_CHANNELS_LAST = "fusewright.ends_channels_last"
"""In the `meta` of the Transpose that ends an interleaving."""
_TO_THE_END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class _Axis:
    kernel: int
    stride: int
    dilation: int
    cut: tuple[int, int]
    """From each end of the full result. `output_padding` can make the second negative."""

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def gap(self) -> int:
        """The Conv's dilation. With a stride, zeros between the weights stand for it."""
        return self.dilation if self.stride == 1 else 1

    @property
    def taps(self) -> int:
        return math.ceil(self.reach / self.stride / self.gap)

    @property
    def pads(self) -> tuple[int, int]:
        before = (self.taps - 1) * self.gap - self.cut[0] // self.stride
        return max(before, 0), max((self.reach - self.cut[1] - 1) // self.stride, 0)

    @property
    def crop(self) -> tuple[int, int]:
        skipped = (self.taps - 1) * self.gap - self.pads[0]
        surplus = (self.pads[1] + 1) * self.stride - self.reach
        return self.cut[0] - skipped * self.stride, self.cut[1] + surplus


@dataclass(frozen=True)
class Phases:
    """The Conv's channels are ordered by group, then by phase, then as the ConvTranspose's."""

    axes: tuple[_Axis, ...]
    groups: int
    channels: int
    """Of the ConvTranspose."""

    @classmethod
    def of(cls, node: ir.Node, weights: tuple[int, ...]) -> "Phases":
        """Its pads and its crop are only right if `why_no_phases` has no objection."""
        rank, groups = len(weights) - 2, attribute(node, "group", 1)
        strides, dilations = (attribute(node, n, [1] * rank) for n in ("strides", "dilations"))
        pads = _explicit_pads(node, weights) or [0] * 2 * rank
        extra = attribute(node, "output_padding", [0] * rank)
        axes = (
            _Axis(weights[2 + i], strides[i], dilations[i], (pads[i], pads[rank + i] - extra[i]))
            for i in range(rank)
        )
        return cls(tuple(axes), groups, weights[1] * groups)

    @property
    def strides(self) -> list[int]:
        return [axis.stride for axis in self.axes]

    @property
    def attributes(self) -> dict[str, Any]:
        pads = [axis.pads[end] for end in (0, 1) for axis in self.axes]
        return {"group": self.groups, "dilations": [axis.gap for axis in self.axes], "pads": pads}

    def shape(self, weights: tuple[int, ...]) -> tuple[int, ...]:
        """Of the Conv's weights."""
        channels = self.channels * math.prod(self.strides)
        return channels, weights[0] // self.groups, *(axis.taps for axis in self.axes)

    def weights(self, original: NDArray[Any]) -> NDArray[Any]:
        inputs, outputs = original.shape[:2]
        lengths = [axis.taps * axis.stride for axis in self.axes]
        spread = np.zeros((inputs, outputs, *lengths), original.dtype)
        places = [slice(0, axis.reach, axis.dilation // axis.gap) for axis in self.axes]
        spread[:, :, *places] = original
        sizes = [size for axis in self.axes for size in (axis.taps, axis.stride)]
        split = spread.reshape(self.groups, -1, outputs, *sizes)
        taps, phases = tuple(range(3, split.ndim, 2)), range(4, split.ndim, 2)
        ordered = np.flip(split, taps).transpose(0, *phases, 2, 1, *taps)
        return ordered.reshape(self.shape(original.shape))

    def bias(self, original: NDArray[Any]) -> NDArray[Any]:
        return np.tile(original.reshape(self.groups, -1), math.prod(self.strides)).ravel()

    def stand_in(self, weights: tuple[int, ...]) -> ir.Node:
        """The Conv in no graph, with weights that have its shape and take no memory."""
        zeros = ir.val("weights", const_value=ir.tensor(np.broadcast_to(0, self.shape(weights))))
        return ir.node("Conv", [ir.val("input"), zeros], self.attributes)

    def rewrite(self, editor: Editor, node: ir.Node, result: ir.Value) -> None:
        """Make a Conv of a node that has been given the Conv's weights and bias.

        The phases are interleaved in `result`: its output, or what elementwise ops make of that.
        """
        node.op_type = "Conv"
        node.attributes.clear()
        for each in ir.convenience.convert_attributes(self.attributes):
            node.attributes.add(each)
        starts, ends = zip(*(axis.crop for axis in self.axes), strict=True)
        if max(self.strides) == 1 and not any(starts + ends):
            return
        nodes: list[ir.Node] = []
        emit, rank = Emitter(editor, nodes.append, name_of(node)), len(self.axes) + 2
        value = emit("Transpose", result, perm=[0, *range(2, rank), 1])
        if max(self.strides) > 1:
            value = self._interleaved(emit, value)
        if any(starts + ends):
            stops = (-end or _TO_THE_END for end in ends)
            limits = (emit.ints(*each) for each in (starts, stops, range(1, rank - 1)))
            value = emit("Slice", value, *limits)
        value = emit("Transpose", value, perm=[0, rank - 1, *range(1, rank - 1)])
        nodes[-1].meta[ENDS_CHANNELS_LAST] = True
        producer_of(result).append(nodes)
        take_over(result, value, nodes[0])
        # What lies between has other sizes now, and must not be mistaken for the original's.
        writer = nodes[0]
        while writer is not node:
            phased = required_input(writer, 0)
            phased.name, phased.shape = editor.fresh_name(f"{node.name}/phases"), None
            writer = producer_of(phased)

    def _interleaved(self, emit: Emitter, phased: ir.Value) -> ir.Value:
        """Both are channels-last. No Reshape has a -1, which fails on an empty batch."""
        count = len(self.axes)
        sizes = emit("Mul", emit("Shape", phased), emit.ints(1, *self.strides, 0))
        sizes = emit("Add", sizes, emit.ints(*[0] * (1 + count), self.channels))
        groups = [self.groups] if self.groups > 1 else []
        first = 1 + count + len(groups)
        pairs = [axis for i in range(count) for axis in (1 + i, first + i)]
        order = [0, *pairs, *range(1 + count, first), first + count]
        if order != sorted(order):
            split = (*[0] * (1 + count), *groups, *self.strides, self.channels // self.groups)
            phased = emit("Transpose", emit("Reshape", phased, emit.ints(*split)), perm=order)
        # The second Reshape only tells shape inference the rank and the channels.
        merged = emit("Reshape", phased, sizes)
        return emit("Reshape", merged, emit.ints(*[0] * (1 + count), self.channels))


def rewrite_in_float(editor: Editor, node: ir.Node) -> bool:
    """Make a Conv of a ConvTranspose with constant weights, if it is one and that can be done."""
    weights = constant_of(node.inputs[1]) if is_op(node, "ConvTranspose") else None
    bias = constant_of(input_at(node, 2))
    if weights is None or not weights.size or why_no_phases(node, weights.shape):
        return False
    if bias is None and input_at(node, 2) is not None:
        return False
    phases, stem = Phases.of(node, weights.shape), name_of(node)
    node.replace_input_with(1, editor.constant(phases.weights(weights), f"{stem}/weight"))
    if bias is not None:
        node.replace_input_with(2, editor.constant(phases.bias(bias), f"{stem}/bias"))
    phases.rewrite(editor, node, node.outputs[0])
    return True


def why_no_phases(node: ir.Node, weights: tuple[int, ...]) -> str | None:
    if "output_shape" in node.attributes:
        return "its output_shape does not come down to fixed pads"
    return None if _explicit_pads(node, weights) else "its auto_pad asks for negative padding"


def spell_out_pads(node: ir.Node) -> None:
    """In place of an `output_shape`, which says nothing once the node's input has no known size."""
    weights = constant_shape(node.inputs[1]) if "output_shape" in node.attributes else None
    if weights and (pads := _explicit_pads(node, weights)):
        del node.attributes["output_shape"]
        node.attributes.pop("auto_pad", None)
        node.attributes["pads"] = ir.AttrInt64s("pads", pads)


def _explicit_pads(node: ir.Node, weights: tuple[int, ...]) -> list[int] | None:
    """None where they depend on a size that is not fixed, or would be negative."""
    rank, mode = len(weights) - 2, attribute(node, "auto_pad", "NOTSET")
    wanted = attribute(node, "output_shape")
    if wanted is None and not mode.startswith("SAME"):
        return list(attribute(node, "pads", [0] * 2 * rank)) if mode == "NOTSET" else [0] * 2 * rank
    strides, dilations = (
        np.array(attribute(node, n, [1] * rank)) for n in ("strides", "dilations")
    )
    reach = (np.array(weights[2:]) - 1) * dilations + 1
    totals = reach + attribute(node, "output_padding", 0) - strides
    if wanted is not None:
        shape = required_input(node, 0).shape
        if shape is None or not all(isinstance(size, int) for size in shape[2:]):
            return None
        totals += np.array(shape[2:]) * strides - wanted[-rank:]
    if totals.min() < 0:
        return None
    before = totals // 2 if mode == "SAME_UPPER" else totals - totals // 2
    return [*before.tolist(), *(totals - before).tolist()]
