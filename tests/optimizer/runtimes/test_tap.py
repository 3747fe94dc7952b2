import numpy as np

from fusewright.optimizer.runtimes.tap import Tap
from tests.graphs import parse_model

GRAPH = "g (float[2] x) => (float[2] y) { a = Neg(x)  b = Relu(a)  y = Add(b, x) }"
FEED = {"x": np.float32([1, -2])}


def test_inputs_inner_tensors_and_outputs_can_be_read(tmp_path):
    model = parse_model(GRAPH)
    seen = Tap(model, ["x", "b", "y"], tmp_path)(FEED)
    assert {name: array.tolist() for name, array in seen.items()} == {
        "x": [1, -2],
        "b": [0, 2],
        "y": [1, 0],
    }
    assert len(model.graph.outputs) == 1
    assert not list(tmp_path.iterdir())


def test_a_tap_on_nothing_returns_nothing(tmp_path):
    assert Tap(parse_model(GRAPH), [], tmp_path)(FEED) == {}
