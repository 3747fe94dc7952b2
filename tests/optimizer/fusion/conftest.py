import pytest

from tests.graphs import parse_model
from tests.optimizer.fusion.harness import assert_same_answers, fuse_model, never_faster


@pytest.fixture
def fused(tmp_path):
    """Fuse a graph. No rule may need leaving out, and the answers must stay the same."""

    def run(graph, *, tolerance=1e-5, is_faster=never_faster, **parsing):
        outcome = fuse_model(parse_model(graph, **parsing), tmp_path, is_faster=is_faster)
        assert outcome.left_out == {}
        assert_same_answers(outcome, tmp_path, tolerance)
        return outcome

    return run
