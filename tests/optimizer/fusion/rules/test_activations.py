from math import pi, sqrt

import numpy as np
import pytest

from fusewright.optimizer.graph.query import standard_opset

NUMBERS = {
    name: np.float32(number)
    for name, number in {
        "zero": 0,
        "half": 0.5,
        "one": 1,
        "three": 3,
        "six": 6,
        "rough": 1.41,
        "root": sqrt(2),
        "inverse": 1 / sqrt(2),
        "slope": sqrt(2 / pi),
        "cubic": 0.044715,
    }.items()
}
ERF_GATE = "u = Div(x, root) e = Erf(u) g = Add(e, one)"
TANH_GATE = "k = Mul(cubic, c) s = Add(x, k) u = Mul(s, slope) e = Tanh(u) g = Add(one, e)"


def graph(body):
    return f"g (float[N,8] x) => (float[N,8] y) {{ {body} }}"


@pytest.mark.parametrize(
    "body",
    [
        f"{ERF_GATE} p = Mul(x, g) y = Mul(p, half)",
        f"{ERF_GATE} p = Mul(half, x) y = Mul(g, p)",
        "u = Mul(x, inverse) e = Erf(u) g = Add(one, e) p = Mul(g, half) y = Mul(x, p)",
        f"c = Pow(x, three) {TANH_GATE} p = Mul(x, half) y = Mul(p, g)",
        f"q = Mul(x, x) c = Mul(q, x) {TANH_GATE} p = Mul(x, g) y = Mul(half, p)",
    ],
)
def test_gelu_in_any_spelling(fused, body):
    outcome = fused(graph(body), opset=13, **NUMBERS)
    assert outcome.ops == "Gelu"
    assert outcome.fused.lossless.opset_imports[""] == 20


@pytest.mark.parametrize(
    "body",
    [
        "u = Div(x, rough) e = Erf(u) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)",
        f"{ERF_GATE} p = Mul(x, g) y = Mul(p, three)",
        f"{ERF_GATE} o = Abs(x) p = Mul(o, g) y = Mul(p, half)",
        f"{ERF_GATE} p = Mul(x, g) h = Mul(p, half) y = Add(h, g)",
        "g = HardSigmoid(x) y = Mul(x, g)",
        "s = Add(x, one) g = Clip(s, zero, six) p = Mul(x, g) y = Div(p, six)",
    ],
)
def test_lookalikes_stay_at_their_opset(fused, body):
    outcome = fused(graph(body), opset=13, **NUMBERS)
    assert not outcome.fired("gelu") + outcome.fired("hardswish")
    assert standard_opset(outcome.fused.lossless) == 13


@pytest.mark.parametrize(
    "body",
    [
        "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(g, x)",
        "s = Add(x, three) g = Clip(s, zero, six) p = Mul(x, g) y = Div(p, six)",
        "s = Add(x, three) g = Clip(s, zero, six) p = Div(g, six) y = Mul(x, p)",
    ],
)
def test_hardswish_in_any_spelling(fused, body):
    assert fused(graph(body), opset=13, **NUMBERS).ops == "HardSwish"
