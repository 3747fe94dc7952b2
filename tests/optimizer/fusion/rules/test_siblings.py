import pytest

from tests.graphs import normal
from tests.optimizer.fusion.harness import always_faster

BLOCK = """g (float[N,4,6,6] x) => (float[N,?,6,6] y) {
    a = Conv(x, wa, ba) ra = Relu(a) b = Conv(x, wb) rb = Relu(b)
    c = Conv<pads=[1,1,1,1]>(x, wc) y = Concat<axis=1>(rb, c, ra) }"""
WEIGHTS = {
    "wa": normal(3, 4, 1, 1),
    "ba": normal(3),
    "wb": normal(5, 4, 1, 1),
    "wc": normal(2, 4, 3, 3),
}


def test_1x1_convs_merge_where_that_is_faster(fused):
    outcome = fused(BLOCK, is_faster=always_faster, **WEIGHTS)
    assert outcome.ops == "Conv Relu Split Conv Concat"
    assert outcome.shared_ops == "Conv Relu Conv Relu Conv Concat"


def test_a_merge_that_gains_nothing_is_undone_and_reported(fused):
    outcome = fused(BLOCK, **WEIGHTS)
    assert outcome.declined("merge-sibling-convs") == "it measured no faster"
    assert not outcome.fused.changed


def test_convs_with_other_strides_stay_apart(fused):
    outcome = fused(
        """g (float[N,4,6,6] x) => (float[N,3,6,6] a, float[N,5,3,3] b) {
            a = Conv(x, wa) b = Conv<strides=[2,2]>(x, wb) }""",
        is_faster=always_faster,
        **WEIGHTS,
    )
    assert outcome.ops == "Conv Conv"


@pytest.mark.parametrize(("rows", "ops"), [("N,3", "MatMul Add Split"), ("N", "Gemm Split")])
def test_projections_merge(fused, rows, ops):
    outcome = fused(
        f"""g (float[{rows},4] x) => (float[{rows},4] q, float[{rows},4] k, float[{rows},2] v) {{
            a = MatMul(x, wq) q = Add(a, bq) b = MatMul(x, wk) k = Add(bq, b)
            c = MatMul(x, wv) v = Add(c, bv) }}""",
        is_faster=always_faster,
        wq=normal(4, 4),
        wk=normal(4, 4, seed=1),
        wv=normal(4, 2),
        bq=normal(4),
        bv=normal(2),
    )
    assert outcome.ops == ops
