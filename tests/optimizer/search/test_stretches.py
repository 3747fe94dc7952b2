import numpy as np

from fusewright.optimizer.graph.layers import find_layers
from fusewright.optimizer.runtimes.tap import Tap
from fusewright.optimizer.search.stretches import Stretches
from tests.graphs import normal, parse_model

FEED = {"x": normal(2, 8)}


def stretches_of(body, tmp_path):
    weights = {f"w{i}": normal(8, 8, seed=i) for i in range(3)}
    model = parse_model(
        f"g (float[2, 8] x) => (float[2, 8] y, float[2, 8] z) {{ {body} }}",
        zero=np.int64(0),
        **weights,
    )
    whole = Tap(model, ["y", "z"], tmp_path)(FEED)
    stretches = Stretches(model, find_layers(model), ["y", "z"], FEED, tmp_path)
    traced = stretches.trace(FEED, 0)
    for name, array in whole.items():
        np.testing.assert_allclose(traced[name], array, atol=1e-5)
    return stretches, traced


def test_only_what_lies_downstream_runs_again(tmp_path):
    body = "[a] h = MatMul(x, w0)  [b] z = MatMul(x, w1)  [c] y = MatMul(h, w2)"
    stretches, traced = stretches_of(body, tmp_path)
    assert [each.layers for each in stretches.all] == [["a"], ["b"], ["c"]]
    changed = stretches.rerun(0, lambda feed, draw: {"h": 2 * traced["h"]}, traced, 0)
    assert set(changed) == {"h", "y"}
    np.testing.assert_allclose(changed["y"], 2 * traced["y"], rtol=1e-6)


def test_no_cut_goes_through_a_sequence(tmp_path):
    body = """[a] h = MatMul(x, w0)  s = SequenceConstruct(h)  [b] z = MatMul(h, w1)
              t = SequenceAt(s, zero)  r = Relu(t)  [c] y = MatMul(r, w2)"""
    assert [each.layers for each in stretches_of(body, tmp_path)[0].all] == [["a", "b"], ["c"]]


def test_what_is_made_of_constants_is_not_passed_on(tmp_path):
    body = """v = Transpose(w2)  [a] h = MatMul(x, w0)  [b] z = MatMul(h, w1)
              y = MatMul(z, v)"""
    assert set(stretches_of(body, tmp_path)[1]) == {"x", "h", "y", "z"}


def test_a_tensor_may_have_another_rank_in_another_sample(tmp_path):
    model = parse_model(
        """g (float[N, 8] x) => (float[N, 8] y) {
            [a] h = MatMul(x, w)  s = Squeeze(h)  [b] p = MatMul(s, w)  y = Reshape(p, rows)
        }""",
        w=np.eye(8),
        rows=[-1, 8],
    )
    stretches = Stretches(model, find_layers(model), ["y"], {"x": normal(1, 8)}, tmp_path)
    assert len(stretches.all) == 2
    np.testing.assert_array_equal(stretches.trace(FEED, 0)["y"], FEED["x"])
