import numpy as np
import pytest

from fusewright.optimizer.fusion.attention import fused_attention_blocks
from fusewright.optimizer.graph.query import standard_opset
from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import always_faster, assert_same_answers, fuse_model

NORM = """{y}1 = ReduceMean<axes=[-1]>({x}) {y}2 = Sub({x}, {y}1) {y}3 = Pow({y}2, two)
    {y}4 = ReduceMean<axes=[-1]>({y}3) {y}5 = Add({y}4, epsilon) {y}6 = Sqrt({y}5)
    {y}7 = Div({y}2, {y}6) {y}8 = Mul({y}7, b) {y} = Add({y}8, b)"""
BERT_BLOCK = f"""g (float[N,S,8] input, int64[N,S] mask) => (float[N,S,8] y) {{
    {NORM.format(x="input", y="x")}
    m1 = Unsqueeze<axes=[1]>(mask) m2 = Unsqueeze<axes=[2]>(m1) m3 = Cast<to=1>(m2)
    m4 = Sub(one, m3) m5 = Mul(m4, hidden)
    q1 = MatMul(x, wq) q2 = Add(q1, b) q3 = Reshape(q2, heads) q = Transpose<perm=[0,2,1,3]>(q3)
    k1 = MatMul(x, wk) k2 = Add(k1, b) k3 = Reshape(k2, heads) k = Transpose<perm=[0,2,3,1]>(k3)
    v1 = MatMul(x, wv) v2 = Add(v1, b) v3 = Reshape(v2, heads) v = Transpose<perm=[0,2,1,3]>(v3)
    s1 = MatMul(q, k) s2 = Div(s1, two) s3 = Add(s2, m5) s = Softmax<axis=3>(s3)
    a1 = MatMul(s, v) a2 = Transpose<perm=[0,2,1,3]>(a1) a = Reshape(a2, joined)
    o1 = MatMul(a, wo) o = Add(o1, b) r = Add(o, x)
    {NORM.format(x="r", y="y")} }}"""
FEED = {"input": normal(1, 3, 8), "mask": np.array([[1, 1, 0]])}


@pytest.fixture
def bert():
    numbers = {"one": 1, "two": 2, "hidden": -10000, "epsilon": 1e-5}
    return parse_model(
        BERT_BLOCK,
        opset=11,
        **{f"w{name}": normal(8, 8, seed=seed, scale=0.3) for seed, name in enumerate("qkvo")},
        **{name: np.float32(number) for name, number in numbers.items()},
        b=normal(8),
        heads=[0, 0, 2, 4],
        joined=[0, 0, 8],
    )


def test_the_float_model_keeps_the_runtimes_attention_fusion(bert, tmp_path):
    outcome = fuse_model(bert, tmp_path, feeds=[FEED])
    assert fused_attention_blocks(outcome.fused.lossless_path, FEED, tmp_path) == 1
    assert "attention" in outcome.left_out["raise-opset"]
    assert standard_opset(outcome.fused.model) == 17
    assert [m.opset_imports[""] for m in (outcome.fused.lossless, outcome.fused.model)] == [11, 17]
    assert_same_answers(outcome, tmp_path, feed=FEED)


def test_our_own_fusions_win_where_they_measure_faster(bert, tmp_path):
    outcome = fuse_model(bert, tmp_path, feeds=[FEED], is_faster=always_faster)
    assert outcome.left_out == {}
    assert len(outcome.fired("layernorm")) == 2
    assert outcome.fired("merge-projections")
    assert_same_answers(outcome, tmp_path, feed=FEED)
