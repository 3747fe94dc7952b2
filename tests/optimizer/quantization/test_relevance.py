import numpy as np
import pytest

from fusewright.optimizer.quantization.relevance import with_irrelevant_values_clipped
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated


def block(folder, ending):
    """Half of the first branch's channels lie far below zero."""
    model = parse_model(
        "g (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y)"
        f"{{ a = Conv(x, w, sunk)  b = Conv(x, v)  c = Add(a, b)  {ending} }}",
        w=normal(8, 8, 1, 1, scale=0.3),
        v=normal(8, 8, 1, 1, seed=1, scale=0.3),
        sunk=np.r_[np.full(4, -100.0), np.zeros(4)],
    )
    return Calibrated(model, folder)


def test_a_branch_spends_no_levels_on_what_the_relu_discards(tmp_path):
    net = block(tmp_path, "y = Relu(c)")
    assert net.sqnr(with_irrelevant_values_clipped(net.model)) > 120
    assert net.plan().tensors["a"].range[0] > -6
    assert net.sqnr(net.build()) > 28


def test_without_a_relu_every_value_counts(tmp_path):
    assert block(tmp_path, "y = LeakyRelu(c)").plan().tensors["a"].range[0] < -100


@pytest.mark.parametrize("ending", ["y = HardSwish(c)", "s = Sigmoid(c)  y = Mul(c, s)"])
def test_no_levels_go_to_what_a_gated_activation_discards(tmp_path, ending):
    net = block(tmp_path, ending)
    assert net.sqnr(with_irrelevant_values_clipped(net.model)) > 50
    assert net.plan().tensors["c"].range[0] > -10
