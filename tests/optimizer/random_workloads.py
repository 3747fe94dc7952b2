"""Random small models, with samples as users send them and the ways in which they then run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tests.graphs import parse_model

WIDTH = 24
ENDINGS = {
    "plain": "y = Identity(z)",
    "softmax": "sharp = Mul(z, six)  y = Softmax<axis = 1>(sharp)",
    "sigmoid": "sharp = Mul(z, six)  y = Sigmoid(sharp)",
}


@dataclass(frozen=True)
class Workload:
    model: ir.Model
    has_state: bool
    draw: Callable
    """From a batch size and a length, a feed with the state at zero."""


def random_workload(seed, kind, has_state, ending):
    """Convs over (batch, channels, time, 1), or MatMuls over (batch, time, channels)."""
    random, weights = np.random.default_rng(seed), {"six": 6.0}
    is_conv = kind == "conv"

    def layer(source, result, gain=1.0):
        shape = (WIDTH, WIDTH, 1, 1) if is_conv else (WIDTH, WIDTH)
        weights[f"{result}_w"] = random.normal(0, gain / WIDTH**0.5, shape)
        return f"{result} = {'Conv' if is_conv else 'MatMul'}({source}, {result}_w)"

    first, second = random.choice(["Relu", "Tanh", "HardSwish", "LeakyRelu"], 2)
    body = ["scaled = Mul(x, gain)", layer("scaled", "a"), f"b = {first}(a)", layer("b", "c")]
    if has_state:
        weights["keep"] = random.uniform(0.5, 0.9)
        body += [layer("memory", "d", 0.7), "e = Add(c, d)  f = Tanh(e)  kept = Mul(memory, keep)"]
        body += ["carry = Add(kept, f)", layer("carry", "z", 0.5)]
    else:
        body += [f"f = {second}(c)", layer("f", "z", 2)]
    port = f"float[batch, {WIDTH}, T, 1]" if is_conv else f"float[batch, T, {WIDTH}]"
    state, carry = (f", {port} {name}" if has_state else "" for name in ("memory", "carry"))
    last = ENDINGS[ending] if is_conv else ENDINGS[ending].replace("axis = 1", "axis = 2")
    graph = f"g ({port} x, float gain{state}) => ({port} y{carry}) {{ {'  '.join(body)}  {last} }}"

    def draw(batch=1, length=8):
        shape = (batch, WIDTH, length, 1) if is_conv else (batch, length, WIDTH)
        feed = {"x": random.normal(size=shape).astype(np.float32), "gain": np.array(1, np.float32)}
        return feed | ({"memory": np.zeros(shape, np.float32)} if has_state else {})

    return Workload(parse_model(graph, **weights), has_state, draw)
