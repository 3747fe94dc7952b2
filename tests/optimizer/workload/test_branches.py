import numpy as np

from fusewright.optimizer.workload.branches import other_branches
from fusewright.optimizer.workload.samples import Sample
from tests.graphs import normal, parse_model

FORK = """g (float[1, 4] x) => (float[1, 4] y) {{
    s = ReduceMin<keepdims = 0>(x)  c = Greater(s, zero)
    y = If<then_branch = a () => (float[1, 4] p) {{ p = {}(x, w) }},
           else_branch = b () => (float[1, 4] q) {{ q = Neg(x) }}>(c)
}}"""
FEEDS = [{"x": np.full((1, 4), value, np.float32)} for value in (1, 2, -3, -4)]
SAMPLES = [Sample(str(i), lambda feed=feed: feed) for i, feed in enumerate(FEEDS)]


def test_a_sample_that_takes_the_other_branch_is_found(tmp_path):
    model = parse_model(FORK.format("MatMul"), w=normal(4, 4), zero=0.0)
    (other,) = other_branches(model, FEEDS[1], SAMPLES, tmp_path)
    assert other is SAMPLES[2]
    assert not other_branches(model, FEEDS[1], SAMPLES[:2], tmp_path)


def test_a_recurrent_layer_counts_too(tmp_path):
    steps = "u = Unsqueeze(x, axes)  h = GRU<hidden_size = 4>(u, w, w)  p = Reshape(h, row)"
    graph = FORK.format("Add").replace("p = Add(x, w)", steps)
    model = parse_model(graph, w=normal(1, 12, 4), axes=[0], row=[1, 4], zero=0.0)
    (other,) = other_branches(model, FEEDS[1], SAMPLES, tmp_path)
    assert other is SAMPLES[2]


def test_a_branch_without_layers_needs_no_timing(tmp_path):
    model = parse_model(FORK.format("Add"), w=normal(4), zero=0.0)
    assert not other_branches(model, FEEDS[1], SAMPLES, tmp_path)
