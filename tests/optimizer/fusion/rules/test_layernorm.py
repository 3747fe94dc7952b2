import numpy as np
import pytest

from tests.graphs import normal


def normalization(ending, axes="-1"):
    return f"""g (float[N,8,8] x) => (float[N,8,8] y) {{
        m = ReduceMean<axes=[{axes}]>(x) d = Sub(x, m) q = Pow(d, two)
        v = ReduceMean<axes=[{axes}]>(q) e = Add(v, epsilon) s = Sqrt(e) {ending} }}"""


CONSTANTS = {
    "two": np.float32(2),
    "epsilon": np.float32(0.01),
    "gamma": normal(8),
    "beta": normal(8, seed=1),
    "column": normal(8, 1),
}


@pytest.mark.parametrize(
    "ending",
    [
        "n = Div(d, s) t = Mul(gamma, n) y = Add(t, beta)",
        "again = Sub(x, m) y = Div(again, s)",
        "r = Reciprocal(s) n = Mul(r, d) y = Add(n, beta)",
        """r = Reciprocal(s) k = Mul(r, gamma) a = Mul(x, k)
           b = Mul(m, k) c = Sub(beta, b) y = Add(a, c)""",
    ],
)
def test_layernorm_in_any_spelling(fused, ending):
    assert fused(normalization(ending), opset=11, **CONSTANTS).ops == "LayerNormalization"


def test_two_axes_are_normalized_together(fused):
    assert fused(normalization("y = Div(d, s)", "1,2"), **CONSTANTS).ops == "LayerNormalization"


def test_a_scale_along_another_axis_stays_outside(fused):
    outcome = fused(normalization("n = Div(d, s) y = Mul(n, column)"), **CONSTANTS)
    assert outcome.ops == "LayerNormalization Mul"


def test_statistics_over_an_inner_axis_are_declined(fused):
    outcome = fused(normalization("y = Div(d, s)", "1"), **CONSTANTS)
    assert "last axes" in outcome.declined("layernorm")


def test_an_uncentred_numerator_is_no_layernorm(fused):
    assert not fused(normalization("y = Div(x, s)"), **CONSTANTS).fired("layernorm")
