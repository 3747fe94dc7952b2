import numpy as np
import pytest

from tests.graphs import normal

CONSTANTS = {
    "w": normal(4, 4),
    "gain": normal(4),
    "by_token": normal(3, 4),
    **{name: np.int64(index) for name, index in {"first": 0, "second": 1, "last": -1}.items()},
}


def classifier(body, outputs="float[?,?] y"):
    return f"g (float[N,3,4] x, float[N,1,4] z) => ({outputs}) {{ t = Softmax<axis=1>(x) {body} }}"


@pytest.mark.parametrize("index", ["first", "last"])
def test_a_last_block_runs_on_the_one_token_that_is_read(fused, index):
    body = f"""
        a = Add(t, z)  h = LayerNormalization(a, gain)
        m = MatMul(h, w)  r = Relu(m)  s = Add(r, h)
        y = Gather<axis=1>(s, {index})"""
    outcome = fused(classifier(body), **CONSTANTS)
    assert outcome.ops == "Softmax Gather Gather Add LayerNormalization MatMul Relu Add"


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("m = MatMul(t, w) y = Gather<axis=1>(m, second)", ""),
        ("m = MatMul(t, w) y = Gather<axis=2>(m, first)", ""),
        ("m = MatMul(t, w) y = Gather<axis=1>(m, first)", ", float[?,?,?] m"),
        ("m = MatMul(t, w) s = Add(m, by_token) y = Gather<axis=1>(s, first)", ""),
        ("m = MatMul(t, w) s = Softmax<axis=1>(m) y = Gather<axis=1>(s, first)", ""),
        ("r = Relu(t) y = Gather<axis=1>(r, first)", ""),
    ],
)
def test_rows_that_others_need_or_that_mix_are_all_computed(fused, body, outputs):
    outcome = fused(classifier(body, "float[?,?] y" + outputs), **CONSTANTS)
    assert not outcome.fired("select-early")
    assert not outcome.left_out
