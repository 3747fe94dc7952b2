"""Every spelling of an activation ends up in its layer's kernel, and keeps its meaning."""

import numpy as np
import pytest

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.steps import in_units
from tests.graphs import normal, op_types, parse_model, run_model
from tests.optimizer.native.lowering import IMAGES, after_conv, fused, lower_and_compare
from tests.optimizer.native.models import run_kernels

NUMBERS = {"zero": 0.0, "three": 3.0, "six": 6.0, "half": 0.5}
CONSTANTS = {
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    "gain": normal(8, 1, 1),
    "row": normal(5),
    "mean": normal(8),
    "variance": 1 + normal(8) ** 2,
}


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        ("r = HardSwish(conv)", "hard_gate"),
        ("g = HardSigmoid<alpha=0.3>(conv) r = Mul(g, conv)", "hard_gate"),
        (
            "a = Add(conv, three) c = Clip(a, zero, six) m = Mul(conv, c) r = Div(m, six)",
            "hard_gate affine",
        ),
        (
            "a = Add(conv, three) c = Clip(a, zero, six) d = Div(c, six) r = Mul(conv, d)",
            "hard_gate",
        ),
        ("g = Sigmoid(conv) r = Mul(conv, g)", "gate"),
        ("k = Mul(conv, three) g = Sigmoid(k) r = Mul(conv, g)", "gate"),
        ("g = Sigmoid(conv) q = QDQ[0.00392, 0](g) r = Mul(conv, q)", "gate"),
        ("r = Gelu(conv)", "gate"),
        ('r = Gelu<approximate="tanh">(conv)', "gate"),
        ("g = Sigmoid(conv) r = Mul(g, input)", "curve affine multiply"),
        ("h = HardSwish(conv) m = Mul(half, h) r = Sub(three, m)", "hard_gate affine"),
        ("m = Mul(conv, gain) r = Sub(gain, m)", ""),
        ("n = BatchNormalization(conv, mean, mean, mean, variance) r = Relu(n)", "clip"),
        ("r = Sub(conv, input)", "add"),
        ("r = Sub(x, conv)", "affine add"),
        ("r = Mul(x, conv)", "multiply"),
    ],
)
def test_all_of_it_is_one_kernel(body, steps, tmp_path):
    model = after_conv(f"{body} y = QDQ[0.05, 100](r)", opset=20, **CONSTANTS)
    lowered = lower_and_compare(model, IMAGES, tmp_path).model
    conv = lowered.graph.node("conv")
    assert (conv.op_type, conv.attributes["steps"].value) == (ops.CONV, steps)
    assert op_types(lowered)[-3:] == [ops.CONV, "Transpose", "DequantizeLinear"]


@pytest.mark.parametrize(
    "body",
    [
        "y = Sigmoid(conv)",
        "y = Div(three, conv)",
        "y = Add(conv, row)",
        "g = Tanh(conv) y = Mul(conv, g)",
        "a = Add(conv, three) g = Sigmoid(a) y = Mul(conv, g)",
        "g = Sigmoid(conv) q = QDQ[0.002, 0](g) y = Mul(conv, q)",
    ],
)
def test_what_only_looks_like_a_step_stays_outside(body, tmp_path):
    lowering = lower(after_conv(body, **CONSTANTS))
    assert fused(lowering) == {"conv": "Conv"}
    expected = run_model(after_conv(body, **CONSTANTS), IMAGES, tmp_path, optimize=False)["y"]
    got = run_kernels(lowering.model, IMAGES, tmp_path)["y"]
    np.testing.assert_allclose(got, expected, atol=0.01, rtol=0.01)


@pytest.mark.parametrize(
    "activation",
    ["y = Gelu(c)", 'y = Gelu<approximate="tanh">(c)', "s = Sigmoid(c) y = Mul(c, s)"],
)
def test_a_curve_is_within_its_stated_error_and_has_exact_tails(activation, tmp_path):
    model = parse_model(
        f"g (float[1,1,1,W] x) => (float[1,1,1,W] y) {{ c = Conv(x, w) {activation} }}",
        opset=20,
        w=np.ones((1, 1, 1, 1)),
    )
    model.graph[0].name = "conv"
    feed = {"x": np.float32([-1e30, *np.linspace(-20, 20, 8001), 1e30]).reshape(1, 1, 1, -1)}
    got = run_kernels(lower(model).model, feed, tmp_path)["y"].ravel()
    expected = run_model(model, feed, tmp_path, optimize=False)["y"].ravel()
    np.testing.assert_allclose(got[1:-1], expected[1:-1], atol=3e-5, rtol=0)
    assert (got[0], got[-1]) == (0, np.float32(1e30))


@pytest.mark.parametrize("activation", ["Relu", "HardSwish", "Gelu"])
def test_a_fused_activation_does_not_hide_a_nan(instruction_set, activation, tmp_path):
    model = parse_model(
        f"g (float[1,1,1,2] x) => (float[1,1,1,2] y) {{ c = Conv(x, w) y = {activation}(c) }}",
        opset=20,
        w=np.ones((1, 1, 1, 1)),
    )
    model.graph[0].name = "conv"
    got = run_kernels(lower(model).model, {"x": np.float32([[[[np.nan, 1]]]])}, tmp_path)["y"]
    assert np.isnan(got.ravel()).tolist() == [True, False]


def test_a_new_step_is_not_assumed_to_work_in_any_unit():
    with pytest.raises(NotImplementedError, match="square"):
        in_units([ops.EpilogueStep("square", (1.0,))], 0.05)
