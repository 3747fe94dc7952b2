"""Int8Lstm and Int8Gru: an LSTM or a GRU whose weights are stored in int8.

The kernel rounds inputs and states to 16 bits, so the float op on the same weights defines it.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    made_by,
    name_of,
    required_input,
)
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import Body, Context, Match, NativeOp, Usage

_FLOAT = ir.DataType.FLOAT
_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}
_STATES = {"LSTM": ("state", "memory"), "GRU": ("state",)}
_CONSTANTS = ("weights", "scales", "state_weights", "state_scales", "bias")
_BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 3, 4, 5, 7
_PREPARED = """
    wide_weights = Cast <to = 1> (weights)
    real_weights = Mul (wide_weights, scales)
    wide_state_weights = Cast <to = 1> (state_weights)
    real_state_weights = Mul (wide_state_weights, state_scales)
    sizes = Shape (input)
    batch_axis = Constant <value_ints = [1]> ()
    batch = Gather (sizes, batch_axis)
    state_sizes = Concat <axis = 0> (batch_axis, batch, batch_axis)
"""


def has_kernel(node: ir.Node) -> bool:
    """Without peepholes, a clip, or activations of its own."""
    if not is_op(node, *_STATES) or input_at(node, _PEEPHOLES) or "clip" in node.attributes:
        return False
    usual, given = _ACTIVATIONS[node.op_type], attribute(node, "activations", ())
    is_usual = [name.lower() for name in given] in ([], usual, 2 * usual)
    has_bias = input_at(node, _BIAS) is None or constant_of(node.inputs[_BIAS]) is not None
    is_plain = not attribute(node, "input_forget", 0) and not attribute(node, "layout", 0)
    return is_usual and has_bias and is_plain


def _stored(weights: ir.Value | None) -> list[ir.Value]:
    """The levels and the scale for each channel that they are restored from, or nothing."""
    scaling = made_by(weights, "Mul")
    if scaling is None or (cast := made_by(scaling.inputs[0], "Cast")) is None:
        return []
    parts = [required_input(cast, 0), required_input(scaling, 1)]
    levels, scales = map(constant_of, parts)
    if levels is None or scales is None or levels.dtype != np.int8:
        return []
    return parts if scales.dtype == np.float32 and scales.shape == (*levels.shape[:2], 1) else []


def _starts_at(op_type: str, node: ir.Node) -> bool:
    return is_op(node, op_type) and all(map(_stored, node.inputs[1:3]))


def _match(node: ir.Node, context: Context) -> Match:
    if not has_kernel(node):
        raise DeclinedError("it has peepholes, a clip, or activations of its own")
    stored = [*_stored(node.inputs[1]), *_stored(node.inputs[2])]
    directions, channels, hidden = np.shape(np.asarray(constant_of(stored[2])))

    def given_or_zeros(index: int, *shape: int) -> ir.Value:
        zeros = partial(context.editor.constant, np.zeros(shape, np.float32))
        return input_at(node, index) or zeros(f"{name_of(node)}_zeros")

    count = len(_STATES[node.op_type])
    floats = [given_or_zeros(_BIAS, directions, 2 * channels)]
    floats += (given_or_zeros(_FIRST_STATE + i, directions, 1, hidden) for i in range(count))
    inputs = [required_input(node, 0), *stored, *floats]
    for value in (inputs[0], *floats):
        declare(value, _FLOAT)
    if lengths := input_at(node, _LENGTHS):
        declare(lengths, ir.DataType.INT32)
        inputs.append(lengths)

    node.resize_outputs(1 + count)
    for output in node.outputs:
        output.name = output.name or context.editor.fresh_name(f"{name_of(node)}_unused")
    attributes = {
        "hidden_size": hidden,
        "direction": attribute(node, "direction", "forward"),
        "algorithm": ops.INT16,
    }
    if is_op(node, "GRU"):
        attributes["linear_before_reset"] = int(attribute(node, "linear_before_reset", 0) != 0)
    return Match([node], inputs, attributes, to_float=True, further_outputs=node.outputs[1:])


def _body(op_type: str, usage: Usage) -> Body:
    states = _STATES[op_type]
    has_lengths = usage.input_count > 1 + len(_CONSTANTS) + len(states)
    own = ", linear_before_reset: int = @linear_before_reset" if op_type == "GRU" else ""
    expanded = " ".join(f"whole_{name} = Expand (first_{name}, state_sizes)" for name in states)
    step = f"""
        output, {", ".join(f"last_{name}" for name in states)} = {op_type}
            <hidden_size: int = @hidden_size, direction: string = @direction{own}>
            (input, real_weights, real_state_weights, bias, {"lengths" if has_lengths else ""},
             {", ".join(f"whole_{name}" for name in states)})
    """
    return Body(_PREPARED + expanded + step, "with lengths" if has_lengths else "")


OPS = [
    NativeOp(
        name,
        partial(_body, op_type),
        partial(_starts_at, op_type),
        _match,
        inputs=("input", *_CONSTANTS, *(f"first_{x}" for x in _STATES[op_type]), "lengths"),
        further_outputs={f"last_{x}": _FLOAT for x in _STATES[op_type]},
        is_layer=True,
        takes_steps=False,
        is_exact=False,
    )
    for name, op_type in zip(ops.RECURRENT, _STATES, strict=True)
]
