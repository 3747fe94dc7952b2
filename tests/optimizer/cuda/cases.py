"""Layers with sizes below, at and above every edge of the kernel.

The layers of one family share their programs, since compiling takes longer than running.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fusewright.optimizer.cuda.layer import Call, Int8Layer, Step
from tests.optimizer.cuda.reference import call_of, sums_of

ADD, MULTIPLY = Step("add", (0.37, 121.0)), Step("multiply", (0.011, 99.0))
RELU, CLIP = Step("clip", (0.0, 3.4028234e38)), Step("clip", (-70.5, 90.25))
LEAKY, AFFINE = Step("leaky_relu", (1677722.0,)), Step("affine", (93.7, -41.3))
HARD_GATE = Step("hard_gate", (0.013, 0.5, 0.0, 1.0))
SIGMOID = (0.004, 3.49996, 21.0932, 19.1864, 1.6503, 22.3581, 50.6074, 16.894)
CURVE, GATE = Step("curve", SIGMOID), Step("gate", SIGMOID)

# Around an mma's rows, a warp's and a tile's.
ROWS = (1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257)
# Around a lane's run, a warp's columns and a tile's.
WHOLE_OUTPUTS = (16, 48, 64, 80, 112, 128, 144, 272)
RAGGED_OUTPUTS = (1, 2, 3, 5, 15, 17, 63, 65, 127, 129, 257)
# Around an mma's depth and a slice's, with each count of slices until all stages are used again.
DEPTHS = (16, 32, 48, 64, 80, 128, 144, 192, 208, 256, 272, 320, 336, 592)
WINDOWS = (
    {"kernel": (3, 3), "pads": (1, 1, 1, 1)},
    {"kernel": (3, 3), "pads": (0, 0, 1, 1), "strides": (2, 2)},
    {"kernel": (1, 1), "strides": (2, 3)},
    {"kernel": (1, 1), "pads": (1, 0, 2, 3)},
    {"kernel": (1, 7), "pads": (0, 3, 0, 3)},
    {"kernel": (2, 3), "pads": (4, 0, 1, 5), "strides": (1, 2), "dilations": (3, 2)},
    {"kernel": (7, 7), "pads": (3, 3, 3, 3), "strides": (2, 2)},
    {"kernel": (9, 11)},
)


@dataclass(frozen=True)
class Case:
    layer: Int8Layer
    call: Call

    def __str__(self):
        layer, steps = self.layer, " ".join(step.kind for step in self.layer.steps)
        return (
            f"input {self.call.levels.shape}, weights {layer.weights.shape}, strides "
            f"{layer.strides}, dilations {layer.dilations}, pads {layer.pads}, steps '{steps}'"
        )


def case(shape, outputs, steps=(), output=77, operand=np.uint8, kernel=None, **window):
    """A Conv if there is a `kernel`. `output` is its zero point, or None for floats."""
    random = np.random.default_rng([*shape, outputs])
    weights_shape = (outputs, shape[-1] // window.get("groups", 1), *(kernel or ()))
    weights = random.integers(-128, 128, weights_shape, np.int8)
    levels = random.integers(0, 256, shape, np.uint8)
    bias = random.normal(0, 20, outputs).astype(np.float32)
    layer = Int8Layer(weights, bias, bias, steps, int(random.integers(256)), output, **window)
    sums = sums_of(layer, levels)
    # Most levels fall inside the range, and some saturate at each end.
    scale = random.uniform(40, 90, outputs) / max(np.sqrt(np.mean(sums**2.0)), 1)
    other = random.integers(0, 256, sums.shape).astype(operand)
    if operand == np.float32:
        other += random.random(sums.shape, np.float32)
    layer = replace(layer, scale=scale.astype(np.float32))
    return Case(
        layer, call_of(layer, levels, other if any(x.reads_operand for x in steps) else None)
    )


def changed(given, levels=None, operand=None, **fields):
    layer = replace(given.layer, **fields)
    levels = given.call.levels if levels is None else levels
    return Case(layer, call_of(layer, levels, given.call.operand if operand is None else operand))


def residual_convs():
    def conv(shape, outputs, **window):
        return case(shape, outputs, (ADD, RELU), **(window or WINDOWS[0]))

    yield from (conv((1, 1, rows, 16), 80) for rows in ROWS)
    yield from (conv((1, 3, 3, 16), outputs) for outputs in WHOLE_OUTPUTS)
    yield from (conv((1, 3, 3, depth), 80, **WINDOWS[2]) for depth in DEPTHS)
    yield from (conv((3, 9, 11, 48), 80, **window) for window in WINDOWS)
    for inputs, outputs, groups in [(96, 240, 3), (32, 32, 32), (48, 96, 48), (32, 64, 8)]:
        yield conv((2, 5, 7, inputs), outputs, groups=groups, **WINDOWS[0])
    given = conv((2, 5, 7, 16), 80)
    for zero in (0, 128, 255):
        yield changed(given, input_zero_point=zero, output_zero_point=zero)
    for shape in [(80,), (), (2, 1, 1, 80), (1, 5, 7, 1)]:
        yield changed(given, operand=np.resize(given.call.operand, shape))


def ragged_products():
    def product(shape, outputs, **window):
        return case(shape, outputs, (CLIP, ADD, LEAKY), **window)

    yield from (product((rows, 80), 67) for rows in ROWS)
    yield from (product((2, 5, 16), outputs) for outputs in RAGGED_OUTPUTS)
    yield from (product((9, depth), 67) for depth in DEPTHS)
    yield product((32,), 67)
    yield product((2, 5, 7, 96), 201, kernel=(1, 1), groups=3)


def byte_gathering_convs():
    def conv(shape, outputs, **window):
        return case(shape, outputs, (ADD, CLIP), None, np.float32, **window)

    yield from (conv((3, 9, 11, 3), 67, **window) for window in WINDOWS)
    yield from (conv((1, 3, 3, depth), 5, **WINDOWS[2]) for depth in (1, 15, 17, 63, 65, 129, 193))
    yield from (conv((1, 3, 3, 1), outputs, **WINDOWS[0]) for outputs in RAGGED_OUTPUTS)
    yield conv((2, 5, 7, 7), 21, groups=7, **WINDOWS[0])
    yield conv((2, 5, 7, 18), 30, groups=6, **WINDOWS[0])

    given = conv((1, 4, 4, 3), 5, **WINDOWS[0])
    odd = np.resize(np.float32([np.nan, np.inf, -np.inf, -0.0, 0.0, 1e-42]), (1, 4, 4, 5))
    tiny = {"scale": np.full(5, -1e-44, np.float32), "bias": np.full(5, -0.0, np.float32)}
    steps = (Step("add", (1.0, 0.0)), Step("clip", (0.0, 6.0)))
    yield changed(given, operand=odd, steps=steps, **tiny)
    zeros = np.full_like(given.call.levels, given.layer.input_zero_point)
    yield changed(given, zeros, odd, steps=steps, **tiny)


def word_gathering_layers():
    for depth in (4, 12, 20, 60, 68, 132):
        yield case((33, depth), 20, (MULTIPLY, GATE), None)
    for window in WINDOWS:
        yield case((2, 9, 11, 12), 32, (HARD_GATE, MULTIPLY), operand=np.float32, **window)


def narrow_products():
    yield from (case((17, depth), 16, (CURVE, AFFINE)) for depth in (1, 2, 63, 65))


def roundings():
    given = case((64, 16), 16)
    halves = {"scale": np.full(16, 0.5, np.float32), "bias": np.zeros(16, np.float32)}
    for zero in (0, 1, 128, 255):  # An odd zero point must not turn a tie.
        weights = np.eye(16, dtype=np.int8) * 3
        yield changed(given, weights=weights, output_zero_point=zero, **halves)
    yield changed(given, scale=np.full(16, 3e38, np.float32))
    # The largest sums that the format allows, which round as they become floats.
    extremes = np.resize(np.int8([-128, 127]), (65536, 16)).T
    for zero in (0, 255):
        levels = np.full((1, 65536), 255 - zero, np.uint8)
        scale = np.full(16, 3e-8, np.float32)
        yield changed(given, levels, weights=extremes, input_zero_point=zero, scale=scale)


# Only these use cp.async, so the architectures differ most in them.
MAIN_FAMILIES = (residual_convs, ragged_products)
FAMILIES = (*MAIN_FAMILIES, byte_gathering_convs, word_gathering_layers, narrow_products, roundings)


@cache
def cases_of(families=FAMILIES):
    return [each for family in families for each in family()]
