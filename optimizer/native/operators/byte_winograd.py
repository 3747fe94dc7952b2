"""ByteWinogradConv: a dense 3x3 Int8Conv by Winograd's F(2x2, 3x3), rounded to bytes on the way.

It is an op of its own, since its sums are not those of the Conv. csrc/kernels/byte_winograd.h has
the algebra. Int8Conv's match writes it where the plan says so.
"""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import Body, NativeOp, Usage, along_last_axis

_B = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_TWICE_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])


def _listed(matrix: NDArray[np.int_]) -> str:
    return ", ".join(map(str, np.kron(matrix, matrix).ravel()))


# Tensors are [batch, position, tile row, tile column, channel]. Floats hold every integer exactly.
_PRODUCTS = f"""
    top = Constant <value_float = 127.0> ()
    middle = Constant <value_float = 128.0> ()
    whole = Constant <value_float = 256.0> ()
    quarter = Constant <value_float = 0.25> ()
    last_axis = Constant <value_ints = [-1]> ()
    second_axis = Constant <value_ints = [1]> ()
    byte_middle = Cast <to = 2> (middle)

    float_weights = Cast <to = 1> (weights)
    by_tap = Transpose <perm = [2, 3, 0, 1]> (float_weights)
    taps = Flatten <axis = 2> (by_tap)
    g = Constant <value = float[16, 9] {{{_listed(_TWICE_G)}}}> ()
    flat_filters = MatMul (g, taps)
    weight_sizes = Shape (weights)
    channel_axes = Constant <value_ints = [0, 1]> ()
    channel_sizes = Gather (weight_sizes, channel_axes)
    leading_sizes = Constant <value_ints = [16, 1]> ()
    filter_sizes = Concat <axis = 0> (leading_sizes, channel_sizes)
    filters = Reshape (flat_filters, filter_sizes)
    filter_magnitudes = Abs (filters)
    filter_peaks = ReduceMax ALONG(filter_magnitudes)
    filter_bounds = Max (filter_peaks, top)
    filter_steps = Div (filter_bounds, top)
    fine_filters = Div (filters, filter_steps)
    filter_levels = Round (fine_filters)
    shifted_filters = Add (filter_levels, middle)
    filter_bytes = Cast <to = 2> (shifted_filters)
    matrices = Transpose <perm = [0, 1, 3, 2]> (filter_bytes)
    quartered_steps = Mul (filter_steps, quarter)
    weight_steps = Transpose <perm = [0, 1, 3, 2]> (quartered_steps)

    levels_in = Cast <to = 1> (input)
    wide_input_zero = Constant <value_int: int = @input_zero_point> ()
    input_zero = Cast <to = 1> (wide_input_zero)
    centred = Sub (levels_in, input_zero)
    given_pads = Constant <value_ints: ints = @pads> ()
    one_more = Constant <value_ints = [0, 0, 1, 1]> ()
    even_pads = Add (given_pads, one_more)
    no_pad = Constant <value_ints = [0]> ()
    pad_choices = Concat <axis = 0> (even_pads, no_pad)
    pad_order = Constant <value_ints = [4, 0, 1, 4, 4, 2, 3, 4]> ()
    all_pads = Gather (pad_choices, pad_order)
    padded = Pad (centred, all_pads)
    volume = Unsqueeze (padded, second_axis)
    b = Constant <value = float[16, 1, 4, 4, 1] {{{_listed(_B)}}}> ()
    tiles = Conv <strides = [2, 2, 1]> (volume, b)
    tile_magnitudes = Abs (tiles)
    tile_peaks = ReduceMax ALONG(tile_magnitudes)
    tile_bounds = Max (tile_peaks, top)
    most = Mul (top, whole)
    fine_multipliers = Div (most, tile_bounds)
    multipliers = Floor (fine_multipliers)
    input_steps = Div (whole, multipliers)
    multiplied = Mul (tiles, multipliers)
    raised = Add (multiplied, middle)
    fine_tiles = Div (raised, whole)
    tile_levels = Floor (fine_tiles)
    shifted_tiles = Add (tile_levels, middle)
    tile_bytes = Cast <to = 2> (shifted_tiles)

    sums = MatMulInteger (tile_bytes, matrices, byte_middle, byte_middle)
    float_sums = Cast <to = 1> (sums)
    stepped = Mul (float_sums, input_steps)
    products = Mul (stepped, weight_steps)
"""
_PIXELS = """
    upper = Concat <axis = 3> (y00, y01)
    lower = Concat <axis = 3> (y10, y11)
    lines = Concat <axis = 2> (upper, lower)
    tile_sizes = Shape (y00)
    doubling = Constant <value_ints = [0, 2, 2, 1]> ()
    even_sizes = Mul (tile_sizes, doubling)
    pixels = Reshape (lines, even_sizes)
    padded_sizes = Shape (padded)
    image_axes = Constant <value_ints = [1, 2]> ()
    sides = Gather (padded_sizes, image_axes)
    margins = Constant <value_ints = [3, 3]> ()
    ends = Sub (sides, margins)
    starts = Constant <value_ints = [0, 0]> ()
    unscaled = Slice (pixels, starts, ends, image_axes)
"""


def _collected(terms: list[str], first: str, second: str) -> str:
    """A' m, in the kernel's order."""
    a, b, c, d = terms
    return (
        f"{first}_part = Add ({a}, {b})  {first} = Add ({first}_part, {c})  "
        f"{second}_part = Sub ({b}, {c})  {second} = Sub ({second}_part, {d})"
    )


def _output_transform() -> Iterator[str]:
    for y, x in product(range(4), repeat=2):
        yield f"at{y}{x} = Constant <value_int = {4 * y + x}> ()"
        yield f"m{y}{x} = Gather <axis = 1> (products, at{y}{x})"
    for y in range(4):
        yield _collected([f"m{y}{x}" for x in range(4)], f"h{y}0", f"h{y}1")
    for x in range(2):
        yield _collected([f"h{y}{x}" for y in range(4)], f"y0{x}", f"y1{x}")


def _body(usage: Usage) -> Body:
    along = along_last_axis(usage.opset, r"\1")
    products = re.sub(r"ALONG\((\w+)\)", along, _PRODUCTS)
    return Body("\n".join([products, *_output_transform(), _PIXELS]))


OP = NativeOp(ops.BYTE_WINOGRAD_CONV, _body, inputs=("input", "weights"), is_layer=True)
