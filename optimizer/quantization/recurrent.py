"""Writes an LSTM or a GRU with dynamic INT8 products.

ONNX Runtime has a kernel for the LSTM. A GRU is spelled out: one product takes the inputs of all
steps, and a Scan then runs the steps. With x and h already multiplied by their weights,

    z, r = f(x + h)        n = g(x + r * h)        next h = n + z * (h - n)

where r scales h before its product, unless `linear_before_reset` is set. A GRU that always takes a
single step, as in a stream, needs no Scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.editor import Editor, Emitter, take_over
from fusewright.optimizer.graph.layers import Floats, Recurrent
from fusewright.optimizer.graph.query import (
    RUNTIME_DOMAIN,
    attribute,
    constant_of,
    input_at,
    is_op,
    is_unused,
)
from fusewright.optimizer.quantization.qdq import restored_on_loading
from fusewright.optimizer.quantization.rounding import SAFE, WIDE, Width, round_to_nearest

STEP = "step"
"""What follows the layer's name and a slash in the names of the nodes within its Scan."""

_FLOAT, _LSTM_INPUTS = ir.DataType.FLOAT, 8
_GRU_ACTIVATIONS = {name.lower(): name for name in ("Sigmoid", "Tanh", "Relu")}


def has_dynamic_form(layer: Recurrent) -> bool:
    if is_op(layer.node, "GRU"):
        return all(name.lower() in _GRU_ACTIVATIONS for name in _activations(layer))
    return is_op(layer.node, "LSTM")


def write_stored(editor: Editor, layer: Recurrent) -> None:
    emit = editor.ahead_of(layer.node, layer.name)
    for index, weights in ((1, layer.weights), (2, layer.state_weights)):
        levels, scales = _rounded(weights, WIDE)
        restored = restored_on_loading(emit, levels.swapaxes(1, 2), scales.swapaxes(1, 2))
        layer.node.replace_input_with(index, restored)


def write_dynamic(editor: Editor, layer: Recurrent) -> None:
    (_write_lstm if is_op(layer.node, "LSTM") else _write_gru)(editor, layer)


def _rounded(weights: Floats, width: Width) -> tuple[NDArray[np.int8], Floats]:
    """Shaped (directions, depth, channels) and (directions, 1, channels)."""
    rounded = round_to_nearest(weights.transpose(0, 2, 1), width)
    return rounded.levels, rounded.scales


def _write_lstm(editor: Editor, layer: Recurrent) -> None:
    node, emit = layer.node, editor.ahead_of(layer.node, layer.name)
    both = [_rounded(weights, SAFE) for weights in (layer.weights, layer.state_weights)]
    node.resize_inputs(_LSTM_INPUTS + 4)
    for index, (levels, by_channel) in enumerate(both):
        scales, at = by_channel[:, 0], _LSTM_INPUTS + 2 * index
        node.replace_input_with(1 + index, emit.constant(levels, "weight"))
        node.replace_input_with(at, emit.constant(scales, "weight_scale"))
        zeros = np.zeros(scales.shape, np.int8)
        node.replace_input_with(at + 1, emit.constant(zeros, "weight_zero_point"))
    node.attributes.pop("layout", None)
    node.op_type, node.domain = "DynamicQuantizeLSTM", RUNTIME_DOMAIN
    editor.model.opset_imports.setdefault(RUNTIME_DOMAIN, 1)


def _activations(layer: Recurrent) -> Sequence[str]:
    return list(attribute(layer.node, "activations", ("Sigmoid", "Tanh") * layer.shape[0]))


def _write_gru(editor: Editor, layer: Recurrent) -> None:
    node, emit = layer.node, editor.ahead_of(layer.node, layer.name)
    lengths, given = input_at(node, 4), input_at(node, 5)
    direction, count = attribute(node, "direction", "forward"), layer.shape[0]
    shape = layer.input.shape
    is_one_step = shape is not None and shape[0] == 1 and lengths is None
    is_running = None
    if lengths is not None:
        lengths = emit("Unsqueeze", emit("Cast", lengths, to=ir.DataType.INT64.value), emit.ints(1))
        zero, one = (emit.constant(np.int64(number)) for number in (0, 1))
        steps = emit("Range", zero, emit("Gather", emit("Shape", layer.input), zero), one)
        is_running = emit("Less", emit("Unsqueeze", steps, emit.ints(1, 2)), lengths)

    states, last_states = [], []
    for index in range(count):
        cell = _Cell(layer, index)
        inputs = cell.inputs(emit)
        if given is None:
            batch = emit("Gather", emit("Shape", layer.input), emit.ints(1))
            size = emit("Concat", emit.ints(1), batch, emit.ints(cell.hidden), axis=0)
            first = emit("ConstantOfShape", size)
        else:
            first = given if count == 1 else emit("Gather", given, emit.ints(index))
        if is_one_step:
            last = cell.step(emit, first, inputs)
            every = emit("Unsqueeze", last, emit.ints(0))
        else:
            is_reversed = direction == "reverse" or index == 1
            last, every = _scan(emit, cell, first, inputs, is_running, is_reversed)
        if lengths is not None:  # The runtime gives an empty sequence a state of zeros.
            has_steps = emit("Greater", lengths, emit.ints(0))
            last = emit("Where", has_steps, last, emit.constant(np.float32(0)))
        states.append(every)
        last_states.append(last)
    for old, parts, axis in zip(node.outputs, (states, last_states), (1, 0), strict=False):
        if not is_unused(old):
            take_over(old, emit("Concat", *parts, axis=axis) if count > 1 else parts[0])


@dataclass(frozen=True)
class _Cell:
    """One direction of a GRU. A state is shaped (1, batch, hidden)."""

    layer: Recurrent
    direction: int

    @property
    def hidden(self) -> int:
        return self.layer.channels // 3

    def inputs(self, emit: Emitter) -> Sequence[ir.Value]:
        """What the steps' inputs add to the gates, and what to the new state."""
        weights = self.layer.weights[self.direction]
        return self._parted(emit, self._product(emit, self.layer.input, weights, self._biases()[0]))

    def step(self, emit: Emitter, state: ir.Value, inputs: Sequence[ir.Value]) -> ir.Value:
        weights, bias = self.layer.state_weights[self.direction], self._biases()[1]
        gates, new = slice(2 * self.hidden), slice(2 * self.hidden, None)
        if is_linear := attribute(self.layer.node, "linear_before_reset", 0):
            for_gates, for_new = self._parted(emit, self._product(emit, state, weights, bias))
        else:
            for_gates = self._product(emit, state, weights[gates], bias[gates])
        both = self._activate(emit, 0, emit("Add", inputs[0], for_gates))
        update, reset = emit.several(2, "Split", both, emit.ints(self.hidden, self.hidden), axis=-1)
        if is_linear:
            for_new = emit("Mul", reset, for_new)
        else:
            for_new = self._product(emit, emit("Mul", reset, state), weights[new], bias[new])
        fresh = self._activate(emit, 1, emit("Add", inputs[1], for_new))
        return emit("Add", fresh, emit("Mul", update, emit("Sub", state, fresh)))

    def _biases(self) -> Floats:
        """Of the input's product, and of the state's."""
        given = constant_of(self.layer.bias_value)
        if given is None:
            return np.zeros((2, self.layer.channels), np.float32)
        return np.reshape(given[self.direction], (2, -1))

    def _parted(self, emit: Emitter, value: ir.Value) -> Sequence[ir.Value]:
        return emit.several(2, "Split", value, emit.ints(2 * self.hidden, self.hidden), axis=-1)

    def _activate(self, emit: Emitter, which: int, value: ir.Value) -> ir.Value:
        if (bound := attribute(self.layer.node, "clip")) is not None:
            value = emit("Clip", value, *(emit.constant(np.float32(b)) for b in (-bound, bound)))
        name = _activations(self.layer)[2 * self.direction + which]
        return emit(_GRU_ACTIVATIONS[name.lower()], value)

    def _product(self, emit: Emitter, rows: ir.Value, weights: Floats, bias: Floats) -> ir.Value:
        """The runtime makes one kernel of these."""
        matrix, scales = _rounded(weights[None], SAFE)
        levels, scale, zero_point = emit.several(3, "DynamicQuantizeLinear", rows)
        sums = emit("MatMulInteger", levels, emit.constant(matrix[0], "weight"), zero_point)
        factors = emit("Mul", scale, emit.constant(scales.ravel(), "weight_scale"))
        result = emit("Mul", emit("Cast", sums, to=_FLOAT.value), factors)
        return emit("Add", result, emit.constant(bias, "bias")) if bias.any() else result


def _scan(
    emit: Emitter,
    cell: _Cell,
    first: ir.Value,
    inputs: Sequence[ir.Value],
    is_running: ir.Value | None,
    is_reversed: bool,
) -> Sequence[ir.Value]:
    """The last state, and that of every step. Past its length, a sequence keeps its state."""
    editor, stem = emit.editor, f"{emit.stem}/{STEP}"

    def port(dtype: ir.DataType, *shape: int | None) -> ir.Value:
        return ir.val(editor.fresh_name(f"{stem}_input"), dtype, ir.Shape(shape))

    state = port(_FLOAT, 1, None, cell.hidden)
    slices = [port(_FLOAT, None, 2 * cell.hidden), port(_FLOAT, None, cell.hidden)]
    body = ir.Graph([state, *slices], [], nodes=[], name=stem)
    inside = editor.at_end_of(body, stem)
    following = cell.step(inside, state, slices)
    if is_running is None:
        shown = inside("Identity", following)
    else:
        body.inputs.append(runs := port(ir.DataType.BOOL, None, 1))
        shown = inside("Where", runs, following, inside.constant(np.float32(0)))
        following, inputs = inside("Where", runs, following, state), [*inputs, is_running]
    for value in (following, shown):
        value.type, value.shape = ir.TensorType(_FLOAT), ir.Shape([1, None, cell.hidden])
        body.outputs.append(value)
    return emit.several(
        2,
        "Scan",
        first,
        *inputs,
        body=body,
        num_scan_inputs=len(inputs),
        scan_input_directions=[int(is_reversed)] * len(inputs),
        scan_output_directions=[int(is_reversed)],
    )
