import numpy as np
import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import BATCHNORM, fuse_model, statistics


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("t = Mul(x, a) y = Div(t, b)", "Mul"),
        ("t = Add(a, x) y = Sub(t, b)", "Add"),
        ("t = Mul(x, a) u = Sub(b, t) v = Div(u, a) y = Add(v, b)", "Mul Add"),
        ("t = Sub(x, a) y = Div(t, b)", "Sub Div"),
        ("t = Mul(x, a) y = Div(b, t)", "Mul Div"),
        ("t = Mul(x, a) y = Mul(t, column)", "Mul Mul"),
        ("t = Mul(x, a) u = Mul(t, b) y = Max(t, u)", "Mul Mul Max"),
    ],
)
def test_runs_of_arithmetic(fused, body, ops):
    outcome = fused(
        f"g (float[3,4] x) => (float[3,4] y) {{ {body} }}",
        a=3 + normal(4),
        b=np.float32(1.5),
        column=normal(3, 1),
    )
    assert outcome.ops == ops


def test_integer_division_does_not_cancel(fused):
    outcome = fused("g (int64[9] x) => (int64[9] y) { t = Div(x, k) y = Mul(t, k) }", k=np.int64(4))
    assert outcome.ops == "Div Mul"


@pytest.mark.parametrize(("shape", "ops"), [((4, 1), ""), ((4,), " Mul Add")])
def test_scale_layers_join_a_batchnorm_by_channel(fused, shape, ops):
    outcome = fused(
        f"""g (float[N,4,4] x) => (float[N,4,4] y) {{
            m = BatchNormalization(x, {BATCHNORM}) n = BatchNormalization(m, {BATCHNORM})
            s = Mul(n, k) y = Add(s, k) }}""",
        k=normal(*shape),
        **statistics(4),
    )
    assert outcome.ops == "BatchNormalization" + ops


@pytest.mark.parametrize(
    ("kind", "body", "big"),
    [
        ("float", "t = Add(x, big) y = Sub(t, big)", np.float32(1.5 * 2**23)),
        # As x * 10 - 59990 this would overflow at x = 7000, where the original gives 10010.
        ("float16", "t = Sub(x, big) u = Mul(t, ten) y = Add(ten, u)", np.float16(6000)),
    ],
)
def test_a_large_shift_stays_in_place_whatever_the_samples_show(tmp_path, kind, body, big):
    text = f"g ({kind}[2] x) => ({kind}[2] y) {{ {body} }}"
    model = parse_model(text, big=big, ten=big.dtype.type(10))
    outcome = fuse_model(model, tmp_path, feeds=[{"x": np.array([0, 32], big.dtype)}])
    assert "Sub" in outcome.ops
    assert outcome.left_out == {}
