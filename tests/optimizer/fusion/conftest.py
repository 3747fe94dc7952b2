import numpy as np
import pytest

from tests.graphs import parse_model, run_model
from tests.optimizer.fusion.harness import (
    RUNTIME,
    assert_same_answers,
    feed_for,
    fuse_model,
    never_faster,
)


@pytest.fixture
def fused(tmp_path):
    """Fuse a graph. No rule may need leaving out, and the answers must stay the same."""

    def run(graph, *, tolerance=1e-5, is_faster=never_faster, **parsing):
        outcome = fuse_model(parse_model(graph, **parsing), tmp_path, is_faster=is_faster)
        assert outcome.left_out == {}
        assert_same_answers(outcome, tmp_path, tolerance)
        return outcome

    return run


@pytest.fixture
def raised(tmp_path):
    """Fuse a graph of the runtime's ops. None may be left, and the answers must stay the same."""

    def run(graph, *, feed=None, **parsing):
        model = parse_model(graph, domains=RUNTIME, **parsing)
        outcome = fuse_model(model, tmp_path, feeds=feed and [feed])
        assert outcome.left_out == {}
        assert not any(node.domain for node in outcome.fused.model.graph)
        feed = feed or feed_for(model, seed=7, dynamic_size=3)
        expected = run_model(model, feed, tmp_path, optimize=False)
        for name, found in run_model(outcome.fused.model, feed, tmp_path).items():
            np.testing.assert_allclose(found, expected[name], rtol=1e-5, atol=1e-5)
        return outcome

    return run
