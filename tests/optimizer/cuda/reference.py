"""Int8Conv and Int8MatMul in NumPy, with int64 sums. test_nodes.py holds it to the definitions."""

import numpy as np

from fusewright.optimizer.cuda.layer import Call

F = np.float32


def call_of(layer, levels, operand=None, sums_type=np.int64):
    """float64 is as exact, and much faster on a large layer."""
    sums = sums_of(layer, levels, sums_type)
    return Call(levels, operand, sums, output_of(layer, sums, operand))


def sums_of(layer, levels, dtype=np.int64):
    centred, weights = levels.astype(dtype) - layer.input_zero_point, layer.weights.astype(dtype)
    if weights.ndim == 2:
        return centred @ weights.T
    top, left, bottom, right = layer.pads
    padded = np.pad(centred, [(0, 0), (top, bottom), (left, right), (0, 0)])
    (down, across), (height, width) = layer.dilations, weights.shape[2:]
    span = ((height - 1) * down + 1, (width - 1) * across + 1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(1, 2))
    taps = windows[:, :: layer.strides[0], :: layer.strides[1], :, ::down, ::across]
    groups = zip(np.split(taps, layer.groups, 3), np.split(weights, layer.groups), strict=True)
    return np.concatenate([np.tensordot(x, w, ([3, 4, 5], [1, 2, 3])) for x, w in groups], 3)


@np.errstate(all="ignore")
def output_of(layer, sums, operand):
    value = sums.astype(F) * layer.scale + layer.bias
    for step in layer.steps:
        value = STEPS[step.kind](value, operand, *map(F, step.arguments))
    if layer.output_zero_point is None:
        return value
    return np.clip(np.rint(value) + F(layer.output_zero_point), 0, 255).astype(np.uint8)


def clip(value, low, high):
    return np.where(value < low, F(low), np.where(value > high, F(high), value))


def curve(value, scale, p1, p3, p5, p7, q2, q4, q6):
    t = clip(value * scale, -1, 1)
    u = t * t
    numerator = (((u * p7 + p5) * u + p3) * u + p1) * t
    return clip(numerator / (((u * q6 + q4) * u + q2) * u + F(1)) + F(0.5), 0, 1)


STEPS = {
    "clip": lambda v, _, low, high: clip(v, low, high),
    "leaky_relu": lambda v, _, multiplier: np.where(v < 0, v * (multiplier * F(2**-24)), v),
    "affine": lambda v, _, scale, offset: v * scale + offset,
    "add": lambda v, other, scale, zero: v + (other.astype(F) - zero) * scale,
    "multiply": lambda v, other, scale, zero: v * ((other.astype(F) - zero) * scale),
    "hard_gate": lambda v, _, scale, offset, low, high: v * clip(v * scale + offset, low, high),
    "curve": lambda v, _, *arguments: curve(v, *arguments),
    "gate": lambda v, _, *arguments: v * curve(v, *arguments),
}
