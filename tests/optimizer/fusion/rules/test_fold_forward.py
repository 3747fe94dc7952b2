import pytest

from tests.graphs import normal
from tests.optimizer.fusion.harness import BATCHNORM, statistics


def before_conv(step, attributes):
    return (
        f"g (float[N,4,5,5] x) => (float[N,6,H,W] y) {{ n = {step} y = Conv<{attributes}>(n, w) }}"
    )


@pytest.mark.parametrize("group", [1, 2])
def test_batchnorm_folds_into_an_unpadded_conv_of_the_float_model_only(fused, group):
    outcome = fused(
        before_conv(f"BatchNormalization(x, {BATCHNORM})", f"group={group}"),
        w=normal(6, 4 // group, 3, 3),
        **statistics(4),
    )
    assert (outcome.shared_ops, outcome.ops) == ("BatchNormalization Conv", "Conv")


@pytest.mark.parametrize("padding", ["pads=[0,0,1,0]", 'auto_pad="SAME_UPPER"'])
def test_a_padded_conv_takes_a_scale_but_no_shift(fused, padding):
    weights = {"w": normal(6, 4, 3, 3), "k": normal(4, 1, 1), **statistics(4)}
    assert fused(before_conv("Mul(x, k)", padding), **weights).ops == "Conv"
    shifted = fused(before_conv(f"BatchNormalization(x, {BATCHNORM})", padding), **weights)
    assert "pads with zeros" in shifted.declined("batchnorm-into-next-layer")


@pytest.mark.parametrize("layer", ["Gemm<alpha=0.5, beta=2.0, transB=1>(n, w, b)", "MatMul(n, w)"])
def test_standardization_folds_into_a_matrix_product(fused, layer):
    outcome = fused(
        f"g (float[N,4] x) => (float[N,4] y) {{ c = Sub(x, b) n = Div(c, k) y = {layer} }}",
        w=normal(4, 4),
        b=normal(4),
        k=3 + normal(4, seed=1),
    )
    assert len(outcome.fired("arithmetic-into-next-layer")) == 2


def test_a_constant_that_broadcasts_the_input_stays(fused):
    outcome = fused(
        "g (float[N,1] x) => (float[N,4] y) { n = Mul(x, k) y = MatMul(n, w) }",
        w=normal(4, 4),
        k=normal(4),
    )
    assert "broadcast" in outcome.declined("arithmetic-into-next-layer")


def test_the_end_of_a_normalization_stays_for_the_runtime(fused):
    outcome = fused(
        """g (float[N,4] x) => (float[N,4] y) {
            s = ReduceL2<axes=[1]>(x) u = Div(x, s) n = Mul(u, k) y = MatMul(n, w) }""",
        w=normal(4, 4),
        k=normal(4),
    )
    assert "fuses whole" in outcome.declined("arithmetic-into-next-layer")
