import numpy as np
import pytest

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.native_op import Algorithms
from fusewright.optimizer.quantization.plan import DYNAMIC, Form, LayerPlan
from tests.graphs import normal, op_types, parse_model, run_model
from tests.optimizer.native.lowering import fused, lower_and_compare
from tests.optimizer.native.models import Int8, qdq_model, run_kernels
from tests.optimizer.quantization.calibrated import Calibrated

ATTENTION = ops.ATTENTION + ops.TO_FLOAT
IN_INT16 = Algorithms(int16=["p"])


@pytest.mark.parametrize("form", [DYNAMIC, LayerPlan(precision=Form.DYNAMIC, balanced=True)])
def test_a_feed_forward_block_is_three_kernels_and_no_less_accurate(form, tmp_path):
    model = parse_model(
        """g (float[2, 9, 32] x) => (float[2, 9, 32] y) {
            n = LayerNormalization(x, gain, shift)
            up = MatMul(n, w0)  a = Add(b0, up)  g = Gelu(a)
            down = MatMul(g, w1)  b = Add(down, shift)  y = Add(b, x)
        }""",
        opset=20,
        gain=np.geomspace(0.2, 5, 32),
        shift=normal(32),
        w0=normal(32, 48, scale=0.1),
        b0=normal(48),
        w1=normal(48, 32, scale=0.2),
    )
    net = Calibrated(model, tmp_path)
    portable = net.build({"up": form, "down": form})
    build = build_native(portable, net.feeds[:2], tmp_path, threads=2)

    checks = build.verification.layers
    assert [c.op for c in checks] == ["LayerNormalization", "MatMul+Add+Gelu", "MatMul+Add+Add"]
    assert len(build.model.graph) == 3
    assert [(c.passed, c.sums_exact) for c in checks] == [(True, None), (True, True), (True, True)]
    assert net.sqnr(build.model) > net.sqnr(portable) > 25
    with_kernels = net.outputs(build.model, ops_library=library_path())["y"]
    np.testing.assert_allclose(with_kernels, net.outputs(build.model)["y"], atol=0.05)


def attention(scores, key_order="0,2,3,1", mask_rank=4):
    return qdq_model(
        f"""g (float[B,S,H,D] q, float[?,T,?,D] k, float[?,T,?,E] v,
               float[{",".join("?" * mask_rank)}] mask, float[1,4] x)
            => (float[B,S,H,E] y, float[1,4] z) {{
            input = QDQ[0.03, 128](x)  z = MatMul(input, w)
            qt = Transpose<perm=[0,2,1,3]>(q)
            kt = Transpose<perm=[{key_order}]>(k)
            vt = Transpose<perm=[0,2,1,3]>(v)
            {scores}
            p = Softmax(s)  m = MatMul(p, vt)  y = Transpose<perm=[0,2,1,3]>(m)
        }}""",
        w=Int8((4, 4), axis=1),
        root=np.float32(0.6),
    )


def feed_of(queries, keys, width, mask, key_heads=3):
    hidden = normal(*mask, seed=4) > 0.8
    return {
        "q": normal(2, queries, 3, width),
        "k": normal(2, keys, key_heads, width, seed=1),
        "v": normal(2, keys, key_heads, width + 1, seed=2),
        "mask": np.where(hidden, np.float32(-3.4e38), normal(*mask)),
        "x": normal(1, 4),
    }


@pytest.mark.parametrize(
    ("queries", "keys", "width", "mask", "key_heads"),
    [
        (1, 1, 1, (1, 1, 1, 1), 3),
        (5, 17, 8, (2, 1, 1, 17), 3),
        (61, 32, 16, (1, 3, 61, 32), 1),
        (24, 50, 39, (24, 1), 3),
    ],
)
def test_attention_of_any_size(instruction_set, queries, keys, width, mask, key_heads, tmp_path):
    model = attention("a = MatMul(qt, kt) b = Div(a, root) s = Add(b, mask)", mask_rank=len(mask))
    feed = feed_of(queries, keys, width, mask, key_heads)
    lowering = lower_and_compare(model, feed, tmp_path, tolerance=5e-5)
    assert op_types(lowering.model)[-1] == ATTENTION


@pytest.mark.parametrize(
    ("scores", "key_order", "is_fused"),
    [
        ("s = MatMul(qt, kt)", "0,2,3,1", True),
        ("a = Mul(qt, root) b = Mul(kt, root) s = MatMul(a, b)", "0,2,3,1", True),
        ("s = MatMul(qt, kt)", "0,2,1,3", False),
        ("a = MatMul(qt, kt) s = Div(root, a)", "0,2,3,1", False),
        ("a = MatMul(qt, kt) s = Add(a, a)", "0,2,3,1", False),
    ],
)
def test_spellings_of_attention(scores, key_order, is_fused, tmp_path):
    feed = feed_of(8, 8, 8, (1, 1, 1, 1))
    lowering = lower_and_compare(attention(scores, key_order), feed, tmp_path, tolerance=5e-5)
    assert (ATTENTION in op_types(lowering.model)) == is_fused


def test_attention_in_int16_is_close_and_verified(instruction_set, tmp_path):
    model = attention("a = MatMul(qt, kt) b = Mul(a, root) s = Add(b, mask)")
    feed = feed_of(30, 50, 40, (2, 1, 1, 50))
    built = build_native(model, [feed], tmp_path, threads=1, algorithms=IN_INT16)

    assert [(c.kernel, c.passed) for c in built.verification.layers][-1] == (
        "Attention, int16",
        True,
    )
    errors = run_kernels(built.model, feed, tmp_path)["y"] - run_model(model, feed, tmp_path)["y"]
    assert 1e-4 < np.abs(errors).max() < 5e-3


def test_attention_in_int16_gives_way_to_float_where_scores_would_be_coarse(tmp_path):
    model = attention("s = MatMul(qt, kt)")
    feed = feed_of(8, 8, 8, (1, 1, 1, 1))
    feed["k"][:, 0] *= 1e4
    exact, asked = (lower(model, algorithms=each).model for each in (Algorithms(), IN_INT16))
    np.testing.assert_array_equal(*(run_kernels(m, feed, tmp_path)["y"] for m in (exact, asked)))


def test_attention_can_be_left_to_the_runtime():
    lowering = lower(attention("s = MatMul(qt, kt)"), skip={"p"})
    assert fused(lowering) == {"z": "MatMul"}
    assert "Softmax" in op_types(lowering.model)
