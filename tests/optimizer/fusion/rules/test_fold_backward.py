import numpy as np
import pytest

from fusewright.optimizer.graph.query import constant_of
from tests.graphs import normal
from tests.optimizer.fusion.harness import BATCHNORM, statistics


def on_image(body, outputs="float[N,4,4,4] y"):
    return f"g (float[N,4,4,4] x) => ({outputs}) {{ {body} }}"


@pytest.mark.parametrize("bias", ["", ", b"])
@pytest.mark.parametrize(("axes", "group"), [(1, 1), (2, 1), (2, 2), (2, 4), (3, 2)])
def test_batchnorm_folds_into_any_conv(fused, axes, group, bias):
    outcome = fused(
        f"""g (float[N,4{",5" * axes}] x) => (float[N,8{",3" * axes}] y) {{
            c = Conv<group={group}>(x, w{bias})
            [bn] y = BatchNormalization<epsilon=0.01>(c, {BATCHNORM})
        }}""",
        w=normal(8, 4 // group, *[3] * axes),
        b=normal(8),
        **statistics(8),
    )
    assert outcome.ops == "Conv"
    assert outcome.fired("batchnorm-into-conv") == ["bn"]


@pytest.mark.parametrize("group", [1, 2])
def test_batchnorm_folds_into_convtranspose_by_output_channel(fused, group):
    outcome = fused(
        on_image(
            f"c = ConvTranspose<group={group}>(x, w, b) y = BatchNormalization(c, {BATCHNORM})",
            "float[N,4,5,5] y",
        ),
        w=normal(4, 4 // group, 2, 2),
        b=normal(4),
        **statistics(4),
    )
    assert outcome.ops == "ConvTranspose"


@pytest.mark.parametrize(
    ("product", "rule"),
    [
        ("p = Gemm<alpha=0.7, beta=1.8, transB=1>(x, w, b)", "batchnorm-into-gemm"),
        ("p = Gemm<beta=3.0>(x, w)", "batchnorm-into-gemm"),
        ("p = MatMul(x, w)", "batchnorm-into-matmul"),
        ("m = MatMul(x, w) p = Add(b, m)", "batchnorm-into-gemm"),
    ],
)
def test_batchnorm_folds_into_a_matrix_product(fused, product, rule):
    outcome = fused(
        f"""g (float[N,4] x) => (float[N,4] y) {{
            {product} y = BatchNormalization(p, {BATCHNORM}) }}""",
        w=normal(4, 4),
        b=normal(4),
        **statistics(4),
    )
    assert outcome.ops == "Gemm"
    assert outcome.fired(rule)


def test_batchnorm_over_the_rows_of_a_matmul_stays(fused):
    outcome = fused(
        f"""g (float[N,4,4] x) => (float[N,4,4] y) {{
            p = MatMul(x, w) y = BatchNormalization(p, {BATCHNORM}) }}""",
        w=normal(4, 4),
        **statistics(4),
    )
    assert "each channel" in outcome.declined("batchnorm-into-matmul")


@pytest.mark.parametrize(
    ("rest", "outputs"),
    [("y = Add(n, c)", "float[N,4,4,4] y"), ("y = Relu(n)", "float[N,4,4,4] y, float[N,4,4,4] c")],
)
def test_a_result_that_is_needed_elsewhere_is_not_changed(fused, rest, outputs):
    outcome = fused(
        on_image(f"c = Conv(x, w) n = BatchNormalization(c, {BATCHNORM}) {rest}", outputs),
        w=normal(4, 4, 1, 1),
        **statistics(4),
    )
    assert "also needed" in outcome.declined("batchnorm-into-conv")


def test_a_result_that_a_branch_reads_is_not_changed(fused):
    outcome = fused(
        f"""g (float[N,4,4,4] x, bool pick) => (float[N,4,4,4] y) {{
            c = Conv(x, w) n = BatchNormalization(c, {BATCHNORM})
            y = If<then_branch = a () => (float[N,4,4,4] t) {{ t = Relu(c) }},
                   else_branch = b () => (float[N,4,4,4] e) {{ e = Relu(n) }}>(pick)
        }}""",
        w=normal(4, 4, 1, 1),
        **statistics(4),
    )
    assert outcome.ops == "Conv BatchNormalization If"


def test_shared_weights_keep_their_values(fused):
    weight = normal(4, 4, 1, 1)
    outcome = fused(
        on_image(f"c = Conv(x, w) n = BatchNormalization(c, {BATCHNORM}) y = Conv(n, w)"),
        w=weight,
        **statistics(4),
    )
    assert outcome.ops == "Conv Conv"
    np.testing.assert_array_equal(constant_of(outcome.fused.model.graph[1].inputs[1]), weight)


def test_computed_weights_are_declined(fused):
    outcome = fused(
        f"""g (float[N,4,4,4] x, float[4,4,1,1] w) => (float[N,4,4,4] y) {{
            c = Conv(x, w) y = BatchNormalization(c, {BATCHNORM}) }}""",
        **statistics(4),
    )
    assert "not constant" in outcome.declined("batchnorm-into-conv")


@pytest.mark.parametrize(
    ("second", "axis", "channels", "folds"),
    [("Conv(x, v)", 1, 8, True), ("Conv(x, v)", 2, 4, False), ("Relu(x)", 1, 8, False)],
)
def test_batchnorm_passes_through_a_concat_of_layers(fused, second, axis, channels, folds):
    outcome = fused(
        on_image(
            f"""a = Conv(x, w) b = {second} c = Concat<axis={axis}>(a, b)
                y = BatchNormalization(c, {BATCHNORM})""",
            "float[N,C,H,4] y",
        ),
        w=normal(4, 4, 1, 1),
        v=normal(4, 4, 1, 1, seed=1),
        **statistics(channels),
    )
    assert ("BatchNormalization" not in outcome.ops) == folds
    assert bool(outcome.declined("batchnorm-through-concat")) != folds


@pytest.mark.parametrize(
    ("left", "right", "ops"),
    [
        ("Conv(x, w)", "Conv(x, v)", "Conv Conv Add Relu"),
        ("Conv(x, w)", "Identity(x)", "Conv Mul Add Relu"),
        ("Conv(x, w)", "Identity(bias)", "Conv Relu"),
        ("Tanh(x)", "Identity(x)", "Tanh Add BatchNormalization Relu"),
    ],
)
def test_conv_add_batchnorm_relu(fused, left, right, ops):
    outcome = fused(
        on_image(
            f"""a = {left} b = {right} s = Add(a, b)
                n = BatchNormalization(s, {BATCHNORM}) y = Relu(n)"""
        ),
        w=normal(4, 4, 1, 1),
        v=normal(4, 4, 1, 1, seed=1),
        bias=normal(4, 1, 1),
        **statistics(4),
    )
    assert outcome.ops == ops


@pytest.mark.parametrize(
    ("step", "shape", "folds"),
    [
        ("Add(c, k)", (4, 1, 1), True),
        ("Sub(c, k)", (1, 4, 1, 1), True),
        ("Sub(k, c)", (), True),
        ("Mul(k, c)", (4, 1, 1), True),
        ("Div(c, k)", (1,), True),
        ("Div(k, c)", (), False),
        ("Add(c, k)", (4,), False),
        ("Mul(c, k)", (1, 4, 4, 4), False),
    ],
)
def test_arithmetic_folds_only_by_channel(fused, step, shape, folds):
    outcome = fused(
        on_image(f"c = Conv(x, w, b) y = {step}"),
        w=normal(4, 4, 1, 1),
        b=20 + normal(4),
        k=3 + normal(*shape),
    )
    assert (outcome.ops == "Conv") == folds


def test_a_constant_that_adds_an_axis_stays(fused):
    outcome = fused(
        "g (float[N,4] x) => (float[1,N,4] y) { p = Gemm(x, w) y = Mul(p, k) }",
        w=normal(4, 4),
        k=normal(1, 1, 4),
    )
    assert "add axes" in outcome.declined("arithmetic-into-layer")


def test_a_scale_passes_a_matmuls_bias(fused):
    outcome = fused(
        "g (float[N,3,4] x) => (float[N,3,5] y) { p = MatMul(x, w) s = Add(p, b) y = Mul(s, k) }",
        w=normal(4, 5),
        b=normal(5),
        k=normal(5, seed=1),
    )
    assert outcome.ops == "MatMul Add"


def test_weights_that_would_overflow_float16_stay(fused):
    outcome = fused(
        """g (float16[N,2] x) => (float16[N,2] y) {
            t = Tanh(x) s = Mul(t, small) p = Gemm(s, w) y = Mul(p, k) }""",
        small=np.float16(0.01),
        w=np.float16(300 * np.eye(2)),
        k=np.float16(300),
        tolerance=2e-3,
    )
    assert "not be finite" in outcome.declined("arithmetic-into-layer")
