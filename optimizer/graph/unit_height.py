"""Turns 1-D Convs into 2-D ones over images that are one pixel high.

The fast kernels are all 2-D. Whatever works on such an image as it does on the signal follows suit,
so a run of layers has one Unsqueeze at its start and one Squeeze at its end. Neither copies.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.phases import ENDS_CHANNELS_LAST
from fusewright.optimizer.graph.qdq import DEQUANTIZE, QUANTIZE, grid_of
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    constant_shape,
    input_at,
    is_op,
    known_rank,
    made_by,
    name_of,
    required_input,
)
from fusewright.optimizer.graph.unused import remove_unused

UNARY_OPS = (
    *("Abs", "Clip", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish"),
    *("Neg", "Relu", "Selu", "Sigmoid", "Softplus", "Sqrt", "Tanh"),
)
JOINING_OPS = ("Add", "Concat", "Div", "Max", "Min", "Mul", "PRelu", "Sub")
_WINDOWS = ("Conv", "AveragePool", "MaxPool")
_BY_CHANNEL = ("BatchNormalization", "GlobalAveragePool", "GlobalMaxPool")
_HEIGHT = 2
_SWAP = (0, 2, 1)


def give_unit_height(editor: Editor) -> list[str]:
    """In the main graph. Returns the names of the Convs."""
    graph = editor.model.graph
    convs = [node for node in graph if is_op(node, "Conv") and len(_shape(node.inputs[1])) == 3]
    if convs:
        lifter, starts = _Lifter(editor), set(convs)
        for node in list(graph):
            if node in starts or lifter.continues_run(node):
                lifter.lift(node)
        remove_unused(editor.model)
    return [name_of(node) for node in convs]


def window_of_unit_height(node: ir.Node) -> dict[str, list[int]]:
    """The attributes of a 1-D Conv or pool that change."""
    given = (name for name in ("kernel_shape", "strides", "dilations") if name in node.attributes)
    changed = {name: [1, *attribute(node, name)] for name in given}
    if pads := attribute(node, "pads"):
        changed["pads"] = [0, pads[0], 0, pads[1]]
    return changed


class _Lifter:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._computed: set[ir.Value] = set()
        """The signals that are only a Squeeze of their image."""
        self._images: dict[ir.Value, ir.Value] = {}

    def continues_run(self, node: ir.Node) -> bool:
        signals = _signals(node)
        if not any(map(self._is_in_run, signals)):
            return False
        if is_op(node, *JOINING_OPS):
            return all(self._is_in_run(v) or known_rank(v) == 3 or _is_small(v) for v in signals)
        if is_op(node, QUANTIZE, DEQUANTIZE):
            return grid_of(node) is not None
        if is_op(node, "Slice"):
            return constant_of(input_at(node, 3)) is not None
        if is_op(node, "Transpose"):
            return tuple(attribute(node, "perm", ())) == _SWAP
        is_simple = is_op(node, *UNARY_OPS, "AveragePool", "MaxPool", *_BY_CHANNEL)
        return is_op(node, "Split") or (is_simple and len(node.outputs) == 1)

    def _is_in_run(self, value: ir.Value) -> bool:
        writer = value.producer()
        if writer is not None and writer.meta.get(ENDS_CHANNELS_LAST):
            return tuple(attribute(writer, "perm")) == _SWAP
        return value in self._computed

    def lift(self, node: ir.Node) -> None:
        for index, value in enumerate(_signals(node)):
            node.replace_input_with(index, self._image(value, node))
        if is_op(node, "Conv"):
            node.replace_input_with(1, self._image(required_input(node, 1), node))
        self._move_axes(node)
        height = 1 if is_op(node, "Transpose") else _HEIGHT
        for image in node.outputs:
            signal = self._editor.insert_after(image, "Squeeze", [self._ints(height)], "signal")
            # A graph output may be declared with the wrong rank.
            image.shape = _taller(signal.shape if known_rank(signal) == 3 else None, height)
            if height == _HEIGHT:
                self._images[signal] = image
                self._computed.add(signal)

    def _move_axes(self, node: ir.Node) -> None:
        changed: dict[str, Sequence[int] | int] = {}
        if is_op(node, *_WINDOWS):
            changed.update(window_of_unit_height(node))
        elif is_op(node, "Concat", "Split"):
            changed["axis"] = _moved(attribute(node, "axis", 0))
        elif is_op(node, "Transpose"):
            changed["perm"] = [0, 2, 3, 1]
        elif is_op(node, "Slice"):
            axes = np.asarray(constant_of(node.inputs[3]))
            moved = np.array([_moved(axis) for axis in axes], axes.dtype)
            node.replace_input_with(3, self._editor.constant(moved, f"{name_of(node)}_axes"))
        node.attributes.update({a.name: a for a in ir.convenience.convert_attributes(changed)})

    def _image(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        if value not in self._images:
            image = self._images[value] = self._made(value, reader)
            if image is not value and constant_of(image) is None:
                image.type, image.shape = value.type, _taller(value.shape, _HEIGHT)
        return self._images[value]

    def _made(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        """A Q/DQ pair must stay next to its layer, so the Unsqueeze goes ahead of it."""
        editor, writer, stem = self._editor, value.producer(), f"{name_of(value)}_image"
        if _is_small(value) and len(_shape(value)) < 2:
            return value
        if (array := constant_of(value)) is not None:
            return editor.constant(np.expand_dims(array, -2), stem)
        if writer is not None and _may_move_behind(writer):
            inputs = [self._image(required_input(writer, 0), reader), *writer.inputs[1:]]
            copy = editor.node(writer.op_type, inputs, stem, writer.attributes)
            copy.meta.update(writer.meta)
            reader.prepend(copy)
            return copy.outputs[0]
        if writer is not None and writer.meta.get(ENDS_CHANNELS_LAST):
            source = required_input(writer, 0)
            last = editor.insert_before(reader, "Unsqueeze", [source, self._ints(1)], stem)
            last.type, last.shape = value.type, _taller(source.shape, 1)
            transpose = editor.node("Transpose", [last], stem, {"perm": [0, 3, 1, 2]})
            transpose.meta[ENDS_CHANNELS_LAST] = True
            reader.prepend(transpose)
            return transpose.outputs[0]
        return editor.insert_before(reader, "Unsqueeze", [value, self._ints(-2)], stem)

    def _ints(self, *values: int) -> ir.Value:
        return self._editor.constant(np.array(values, np.int64), "axes")


def _signals(node: ir.Node) -> list[ir.Value]:
    inputs = node.inputs if is_op(node, *JOINING_OPS) else node.inputs[:1]
    return [value for value in inputs if value is not None]


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    """Of a constant, which may be quantized. Empty for a scalar, and for what is no constant."""
    return constant_shape(_stored(value)) or ()


def _stored(value: ir.Value | None) -> ir.Value | None:
    restore = made_by(value, DEQUANTIZE)
    return restore.inputs[0] if restore and _may_move_behind(restore) else value


def _is_small(value: ir.Value) -> bool:
    """A constant that cannot raise a signal's rank."""
    return constant_shape(_stored(value)) is not None and len(_shape(value)) <= 3


def _may_move_behind(node: ir.Node) -> bool:
    """Whether it is a Q or DQ node that can read the image instead."""
    if is_op(node, QUANTIZE):
        return bool(grid_of(node)) and not ends_an_integer_op(required_input(node, 0))
    if not is_op(node, DEQUANTIZE) or attribute(node, "block_size", 0):
        return False
    is_weights = len(constant_shape(node.inputs[0]) or ()) == 3 and attribute(node, "axis", 1) == 0
    return is_weights or constant_shape(node.inputs[1]) in ((), (1,))


def ends_an_integer_op(real: ir.Value) -> bool:
    """The runtime turns DQ -> op -> Q into one integer kernel, so it must keep that Q."""
    node = real.producer()
    if node is None:
        return False
    if made_by(real, "Relu", "Clip") is not None and ends_an_integer_op(required_input(node, 0)):
        return True
    return any(made_by(value, DEQUANTIZE) is not None for value in node.inputs)


def _moved(axis: int) -> int:
    return (0, 1, 3)[axis]


def _taller(shape: ir.Shape | None, axis: int) -> ir.Shape:
    sizes = [None] * 3 if shape is None else list(shape)
    return ir.Shape([*sizes[: axis - 3], 1, *sizes[axis - 3 :]])
