import numpy as np
import pytest

from fusewright.optimizer.graph.extract import with_outputs
from tests.graphs import normal, parse_model, run_model

BRANCHES = """g (float[2, 3] x, bool a, bool b) => (float[2, 3] y) {
    y = If(a) <
        then_branch = t () => (float[2, 3] y1) {
            y1 = If(b) <
                then_branch = tt () => (float[2, 3] y2) { deep = Neg(x)  y2 = Abs(deep) },
                else_branch = te () => (float[2, 3] y3) { y3 = Relu(x) }>
        },
        else_branch = e () => (float[2, 3] y4) { y4 = Exp(x) }>
}"""
LOOP = """g (float[1, N, 3] x, int64 n) => (float[1, ?, 3] y, float[?] sums) {
    y, sums = Loop(n, "", x) <body = b (int64 i, bool go, float[1, ?, 3] v)
        => (bool on, float[1, ?, 3] w, float s) {
        on = Identity(go)  seen = Neg(v)  w = NEXT  s = ReduceSum<keepdims = 0>(seen)
    }>
}"""


@pytest.mark.parametrize(("a", "b"), [(True, True), (True, False), (False, True)])
def test_a_tensor_in_a_branch_is_empty_where_that_is_not_taken(tmp_path, a, b):
    model, x = parse_model(BRANCHES), normal(2, 3)
    feed = {"x": x, "a": np.array(a), "b": np.array(b)}
    shown = run_model(with_outputs(model, ["deep", "y4"]), feed, tmp_path)
    np.testing.assert_array_equal(shown["deep"], -x if a and b else [])
    np.testing.assert_allclose(shown["y4"], [] if a else np.exp(x), rtol=1e-6)
    np.testing.assert_array_equal(shown["y"], run_model(model, feed, tmp_path)["y"])


@pytest.mark.parametrize("rounds", [0, 3])
def test_the_rounds_of_a_loop_are_joined_and_its_own_outputs_stay(tmp_path, rounds):
    model, x = parse_model(LOOP.replace("NEXT", "Add(v, v)")), normal(1, 2, 3)
    feed = {"x": x, "n": np.array(rounds)}
    shown = run_model(with_outputs(model, ["seen", "v"]), feed, tmp_path)
    wanted = np.concatenate([x, 2 * x, 4 * x]) if rounds else np.zeros((0, 0))
    np.testing.assert_array_equal(shown["v"], wanted)
    np.testing.assert_array_equal(shown["seen"], -wanted)
    for name, before in run_model(model, feed, tmp_path).items():
        np.testing.assert_array_equal(shown[name], before)


def test_a_tensor_that_grows_in_a_loop_is_shown_as_it_ends(tmp_path):
    model, x = parse_model(LOOP.replace("NEXT", "Concat<axis = 1>(v, x)")), normal(1, 2, 3)
    shown = run_model(with_outputs(model, ["seen"]), {"x": x, "n": np.array(3)}, tmp_path)
    np.testing.assert_array_equal(shown["seen"], -np.tile(x, (1, 3, 1)))


def test_the_vectors_of_a_scan_become_rows(tmp_path):
    model = parse_model(
        """g (float[3] h, float[4, 3] x) => (float[3] last, float[4, 3] y) {
            last, y = Scan(h, x) <num_scan_inputs = 1, scan_output_directions = [1],
                body = b (float[3] s, float[3] row) => (float[3] t, float[3] out) {
                    seen = Neg(row)  t = Sub(s, seen)  out = Identity(t)
                }>
        }"""
    )
    feed = {"h": normal(3), "x": normal(4, 3)}
    shown = run_model(with_outputs(model, ["seen"]), feed, tmp_path)
    np.testing.assert_array_equal(shown["seen"], -feed["x"])
    np.testing.assert_array_equal(shown["y"], run_model(model, feed, tmp_path)["y"])
