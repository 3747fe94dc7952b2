import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.layers import every_layer
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.search.deciders import deciding_layers
from tests.graphs import normal, parse_model

WEIGHTS = {
    "w1": normal(16, 16, scale=0.25),
    "w2": normal(16, 1, seed=1, scale=0.25),
    "w3": normal(16, 512, seed=2, scale=0.25),
    "zero": np.int64(0),
    "one": np.int64(1),
    "half": 0.5,
}
ENDINGS = {
    "a length": """
        e = Abs(s)  c = Ceil(e)  t = ReduceSum<keepdims = 0>(c)  n = Cast<to = 7>(t)
        [here] r = Range(zero, n, one)  k = Mod(r, one)  z = Gather(h, k)""",
    "an index": "k = ArgMax<keepdims = 0>(s)  [here] z = Gather(h, k)",
    "a branch": """
        m = ReduceMax<keepdims = 0>(s)  c = Greater(m, half)
        [here] z = If<then_branch = a () => (float[N, 16] p) { p = Relu(h) },
                      else_branch = b () => (float[N, 16] q) { q = Neg(h) }>(c)""",
}


def model_with(ending, last="[last] y = MatMul(z, w3)"):
    return parse_model(
        f"""g (float[N, 16] x) => (float[M, 512] y) {{
            [trunk] h = MatMul(x, w1)  [head] s = MatMul(h, w2)  {ending}  {last}
        }}""",
        **WEIGHTS,
    )


def deciders(model, **work):
    return deciding_layers(model.graph, every_layer(model), lambda name: work.get(name, 1))


@pytest.mark.parametrize("what", ENDINGS)
def test_the_layers_ahead_of_a_decision_are_found_with_its_place(what):
    found = deciders(model_with(ENDINGS[what]), last=10)
    assert set(found) == {"trunk", "head"}
    assert found["head"].startswith(f"it decides {what} at 'here'")


@pytest.mark.parametrize("what", ENDINGS)
def test_a_trunk_with_most_of_the_work_is_left_to_measurement(what):
    assert set(deciders(model_with(ENDINGS[what]), trunk=10)) == {"head"}


def test_a_decision_inside_a_body_counts_too():
    inner = ENDINGS["a branch"].replace("z = If", "u = If")
    ending = f"""on = Equal(zero, zero)
        z = If<then_branch = t () => (float[N, 16] u) {{ {inner} }},
               else_branch = e () => (float[N, 16] v) {{ v = Abs(h) }}>(on)"""
    assert set(deciders(model_with(ending), last=10)) == {"trunk", "head"}


def test_a_layer_that_ends_its_own_loop_decides_a_length():
    ending = """on = Equal(zero, zero)
        [here] z = Loop<body = b (int64 i, bool go, float[N, 16] old)
                => (bool more, float[N, 16] new) {
            new = Mul(old, half)  [halt] p = MatMul(new, w2)
            m = ReduceMax<keepdims = 0>(p)  more = Greater(m, half)
        }>("", on, h)"""
    found = deciders(model_with(ending), trunk=10)
    assert list(found) == ["halt"] and "a length at 'here'" in found["halt"]


def test_a_size_that_is_read_from_a_layers_shape_decides_nothing():
    assert not deciders(model_with("d = Shape(h)  z = Reshape(h, d)"), last=10)


def test_a_selection_that_no_layer_follows_is_judged_and_not_ruled_out():
    ending = "[last] l = MatMul(h, w3)  k = ArgMax<keepdims = 0>(s)"
    assert not deciders(model_with(ending, "y = Gather(l, k)"), last=10)


def test_a_job_keeps_every_length_and_quantizes_the_rest(tmp_path, even_layer_times):
    source = save_model(model_with(ENDINGS["a length"]), tmp_path / "source.onnx")
    np.savez(tmp_path / "samples.npz", x=normal(40, 30, 16))
    report = optimizer.optimize(
        source,
        tmp_path / "out",
        calibration=tmp_path / "samples.npz",
        options={"precision": "int8", "native": False},
    )
    layers = {layer.name: layer for layer in report.layers}
    assert report.gate.passed and layers["last"].precision.startswith("int8")
    assert layers["trunk"].precision == "fp32" and "decides a length" in layers["trunk"].reason
    original, result = Session(source), Session(tmp_path / "out/model.onnx")
    for rows in normal(20, 200, 16, seed=5):
        assert result.run({"x": rows})["y"].shape == original.run({"x": rows})["y"].shape
