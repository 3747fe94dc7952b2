import numpy as np

from fusewright.optimizer.graph.sinking import sink_weights
from fusewright.optimizer.runtimes.tap import open_model
from tests.graphs import normal, parse_model

NESTED = """g (float[1, 4] x, bool c) => (float[1, 4] y) {
    y = If<then_branch = a () => (float[1, 4] p) {
            p = If<then_branch = aa () => (float[1, 4] q) { h = MatMul(x, deep)  q = Add(h, both) },
                   else_branch = ab () => (float[1, 4] r) { r = Add(x, both) }>(c)
        }, else_branch = b () => (float[1, 4] s) { s = MatMul(x, near) }>(c)
}"""


def test_only_a_weight_with_one_deep_reader_moves(tmp_path):
    model = parse_model(NESTED, deep=normal(4, 4), near=normal(4, 4), both=normal(4))
    sink_weights(model)
    assert set(model.graph.initializers) == {"near", "both"}
    got = open_model(model, tmp_path).run({"x": normal(1, 4), "c": np.array(True)})["y"]
    np.testing.assert_allclose(got, normal(1, 4) @ normal(4, 4) + normal(4), atol=1e-5)
