"""CachedAttention: the runtime's GroupQueryAttention in float, with its rotary embedding."""

import math

import onnx_ir as ir

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    RUNTIME_DOMAIN,
    attribute,
    input_at,
    made_by,
    name_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import Body, Context, Match, NativeOp, Usage

_INPUTS = ("input", "past_keys", "past_values", "last_tokens", "length", "cosines", "sines")
_NO_WINDOW = 2**31 - 1
_KNOWN = {"num_heads", "kv_num_heads", "scale", "local_window_size", "do_rotary"}
_KNOWN |= {"rotary_interleaved", "q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"}
# Any other attribute must be one of these, with a value that changes nothing.
_NEUTRAL = {
    "causal": (1,),
    "softcap": (0,),
    "smooth_softmax": (-1, 0),
    "sliding_window_cache": (0,),
    "qk_output": (0,),
    "kv_cache_bit_width": (0,),
    "k_quant_type": ("NONE",),
    "v_quant_type": ("NONE",),
}

# Heads are [batch, heads, tokens, width], and positions [batch, 1, tokens, 1]. Where Slices cover
# a whole axis, ONNX Runtime 1.18 makes a Split of them, and fails on its own names.
_HEADS = """
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    two = Constant <value_int = 2> ()
    at_0 = Constant <value_ints = [0]> ()
    at_1 = Constant <value_ints = [1]> ()
    at_2 = Constant <value_ints = [2]> ()
    at_3 = Constant <value_ints = [3]> ()
    rest = Constant <value_ints = [-1]> ()
    by_sequence = Constant <value_ints = [-1, 1, 1, 1]> ()
    own_count = Constant <value_int: int = @heads> ()
    shared_count = Constant <value_int: int = @shared_heads> ()
    own = Unsqueeze (own_count, at_0)
    shared = Unsqueeze (shared_count, at_0)
    turning = Add (own, shared)
    every = Add (turning, shared)
    heads_shape = Concat <axis = 0> (at_0, at_0, every, rest)
    by_token = Reshape (input, heads_shape)
    heads = Transpose <perm = [0, 2, 1, 3]> (by_token)
    turning_and_not = Concat <axis = 0> (turning, shared)
    unturned, new_values = Split <axis = 1> (heads, turning_and_not)

    sizes = Shape (heads)
    tokens = Gather (sizes, two)
    width = Gather (sizes, at_3)
    wide_length = Cast <to = 7> (length)
    longest = ReduceMax <keepdims = 0> (wide_length)
    wide_last = Cast <to = 7> (last_tokens)
    last = Reshape (wide_last, by_sequence)
    lengths = Add (last, one)
    earlier = Sub (lengths, tokens)
    is_prompt = Equal (longest, tokens)
    start = Where (is_prompt, zero, earlier)
    steps = Range (zero, tokens, one)
    step_column = Unsqueeze (steps, at_1)
    positions = Add (start, step_column)
"""
# The pairs lie along AXIS, once the turning part of a head has the shape PAIRED.
_ROTATION = """
    table_sizes = Shape (cosines)
    pairs = Gather (table_sizes, at_1)
    span = Add (pairs, pairs)
    front = Slice (unturned, at_0, span, at_3)
    back = Slice (unturned, span, width, at_3)
    paired_shape = Concat <axis = 0> (at_0, at_0, at_0, PAIRED)
    paired = Reshape (front, paired_shape)
    axis = Constant <value_ints = [AXIS]> ()
    one_each = Constant <value_ints = [1, 1]> ()
    x, y = Split <axis = AXIS> (paired, one_each)
    plain_positions = Squeeze (positions, at_3)
    some_cosines = Gather (cosines, plain_positions)
    some_sines = Gather (sines, plain_positions)
    cosine = Unsqueeze (some_cosines, axis)
    sine = Unsqueeze (some_sines, axis)
    x_cosine = Mul (x, cosine)  y_sine = Mul (y, sine)  new_x = Sub (x_cosine, y_sine)
    y_cosine = Mul (y, cosine)  x_sine = Mul (x, sine)  new_y = Add (y_cosine, x_sine)
    new_pairs = Concat <axis = AXIS> (new_x, new_y)
    front_shape = Shape (front)
    new_front = Reshape (new_pairs, front_shape)
    turned = Concat <axis = 3> (new_front, back)
"""
_SLOTS = """
    own_and_shared = Concat <axis = 0> (own, shared)
    queries, new_keys = Split <axis = 1> (turned, own_and_shared)
    past_sizes = Shape (past_keys)
    past_slots = Gather (past_sizes, two)
    slot_count = Max (past_slots, longest)
    slots = Range (zero, slot_count, one)
    slot_column = Unsqueeze (slots, at_1)
    is_past = Less (slot_column, start)
    added_count = Sub (slot_count, past_slots)
    added = Unsqueeze (added_count, at_0)
    batch = Gather (sizes, at_0)
    room_shape = Concat <axis = 0> (batch, shared, added, width)
    room = ConstantOfShape (room_shape)
    new_shape = Shape (new_keys)
    places = Expand (positions, new_shape)
    nothing = Constant <value_float = 0.0> ()
"""
_APPEND = """
    longer_# = Concat <axis = 2> (past_#, room)
    kept_# = Where (is_past, longer_#, nothing)
    present_# = ScatterElements <axis = 2> (kept_#, places, new_#)
"""
# The heads of a group become more rows, and then heads again.
_ATTEND = """
    factor = Constant <value_float: float = @scale> ()
    scaled = Mul (queries, factor)
    grouped_shape = Concat <axis = 0> (at_0, shared, rest, width)
    grouped = Reshape (scaled, grouped_shape)
    answering = Transpose <perm = [0, 1, 3, 2]> (present_keys)
    grouped_scores = MatMul (grouped, answering)
    slot_axis = Unsqueeze (slot_count, at_0)
    scores_shape = Concat <axis = 0> (at_0, own, rest, slot_axis)
    scores = Reshape (grouped_scores, scores_shape)
    newest = Min (positions, last)
    ages = Sub (newest, slots)
    reach = Constant <value_int: int = @window> ()
    is_written = GreaterOrEqual (ages, zero)
    is_near = Less (ages, reach)
    is_seen = And (is_written, is_near)
    lowest = Constant <value_float = -3.4e38> ()
    masked = Where (is_seen, scores, lowest)
    shares = Softmax <axis = -1> (masked)
    shares_shape = Shape (grouped_scores)
    grouped_shares = Reshape (shares, shares_shape)
    grouped_mix = MatMul (grouped_shares, present_values)
    mix_shape = Shape (queries)
    mix = Reshape (grouped_mix, mix_shape)
    mix_by_token = Transpose <perm = [0, 2, 1, 3]> (mix)
    joined_shape = Concat <axis = 0> (at_0, at_0, rest)
    output = Reshape (mix_by_token, joined_shape)
"""


def _body(usage: Usage) -> Body:
    if usage.input_count < len(_INPUTS):
        trait, turn = "", "turned = Identity (unturned)"
    elif usage.attributes["interleaved"]:
        trait, turn = "interleaved", _ROTATION.replace("PAIRED", "pairs, at_2").replace("AXIS", "4")
    else:
        trait, turn = "rotary", _ROTATION.replace("PAIRED", "at_2, pairs").replace("AXIS", "3")
    appends = (_APPEND.replace("#", name) for name in ("keys", "values"))
    return Body("\n".join([_HEADS, turn, _SLOTS, *appends, _ATTEND]), trait)


def _match(node: ir.Node, context: Context) -> Match:
    _check(node)
    rotates = attribute(node, "do_rotary", 0) == 1
    others = [required_input(node, index) for index in range(3, 9 if rotates else 7)]
    for name, value in zip(_INPUTS[1:], others, strict=False):
        declare(
            value, ir.DataType.INT32 if name in ("last_tokens", "length") else ir.DataType.FLOAT
        )
    window = attribute(node, "local_window_size", -1)
    attributes = {
        "heads": attribute(node, "num_heads"),
        "shared_heads": attribute(node, "kv_num_heads"),
        "scale": attribute(node, "scale") or 1 / math.sqrt(_head_width(node)),
        "window": window if window > 0 else _NO_WINDOW,
        "interleaved": int(attribute(node, "rotary_interleaved", 0) == 1),
    }
    packed = _packed(node, context)
    declare(packed, ir.DataType.FLOAT)
    return Match(
        [node], [packed, *others], attributes, to_float=True, further_outputs=node.outputs[1:]
    )


def _check(node: ir.Node) -> None:
    past = input_at(node, 3)
    if past is None or len(node.outputs) != 3 or not all(map(name_of, node.outputs)):
        raise DeclinedError("it does not just read and extend a cache")
    if past.dtype != ir.DataType.FLOAT:
        raise DeclinedError("its cache is not float32")
    if any(node.inputs[9:]):
        raise DeclinedError("it has positions, a bias, sinks or norms of its own")
    for name, found in node.attributes.items():
        if name not in _KNOWN and found.value not in _NEUTRAL.get(name, ()):
            raise DeclinedError(f"the kernel has no '{name}'")
    if attribute(node, "local_window_size") == 0 or attribute(node, "scale", 0) < 0:
        raise DeclinedError("its window or its scale is not positive")


def _head_width(node: ir.Node) -> int:
    heads = attribute(node, "num_heads")
    packed = heads if input_at(node, 1) else heads + 2 * attribute(node, "kv_num_heads")
    for value, count in ((required_input(node, 3), 1), (required_input(node, 0), packed)):
        if value.shape and isinstance(size := value.shape[-1], int):
            return int(size // count)
    raise DeclinedError("its scale follows from the width of a head, which is not fixed")


def _packed(node: ir.Node, context: Context) -> ir.Value:
    """Queries, keys and values side by side, as fused projections write them."""
    if not input_at(node, 1):
        return required_input(node, 0)
    parts = [required_input(node, index) for index in range(3)]
    split = made_by(parts[0], "Split")
    is_whole = split and list(split.outputs) == parts and all(map(sole_consumer, parts))
    if split and is_whole and attribute(split, "axis") in (-1, 2):
        return required_input(split, 0)
    return context.editor.ahead_of(node, name_of(node))("Concat", *parts, axis=-1)


OP = NativeOp(
    ops.CACHED_ATTENTION,
    _body,
    lambda node: (node.domain, node.op_type) == (RUNTIME_DOMAIN, "GroupQueryAttention"),
    _match,
    inputs=_INPUTS,
    further_outputs=dict.fromkeys(("present_keys", "present_values"), ir.DataType.FLOAT),
    is_exact=False,
)
