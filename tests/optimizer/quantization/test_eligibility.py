import numpy as np
import pytest

from fusewright.optimizer.quantization.eligibility import float_layers, float_nodes
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated


def two_convs(folder, between="b = Relu(a)", first_gains=1.0, last_gains=1.0):
    model = parse_model(
        "g (float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y)"
        f"{{ a = Conv(x, first)  {between}  y = Conv(b, last) }}",
        first=normal(8, 8, 1, 1) * np.reshape(first_gains, (-1, 1, 1, 1)),
        last=normal(8, 8, 1, 1, scale=0.05) * np.reshape(last_gains, (-1, 1, 1, 1)),
        mask=np.where(np.eye(4), -np.inf, 0),
    )
    return Calibrated(model, folder).quantizer


def reasons(quantizer, exclude=()):
    return float_layers(quantizer.layers, quantizer.statistics.tensors, exclude)


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("y.node", {"y.node"}),
        ("a.*", {"a.node"}),
        ("Relu", {"a.node"}),
        ("Conv", {"a.node", "y.node"}),
    ],
)
def test_exclusion_by_name_pattern_or_op_type(tmp_path, pattern, kept):
    assert reasons(two_convs(tmp_path), [pattern]).keys() == kept


def test_a_head_that_puts_boxes_beside_scores_stays_in_float(tmp_path):
    gains = np.r_[np.full(4, 600), np.ones(4)]
    assert "erase" in reasons(two_convs(tmp_path, last_gains=gains))["y.node"]


def test_uneven_channels_inside_the_model_are_left_to_the_search(tmp_path):
    assert not reasons(two_convs(tmp_path, first_gains=np.r_[np.full(4, 600), np.ones(4)]))


def test_a_layer_that_reads_infinities_stays_in_float(tmp_path):
    quantizer = two_convs(tmp_path, "b = Add(a, mask)")
    assert "mask" in reasons(quantizer)["y.node"]
    model, seen = quantizer.float_model().model, quantizer.statistics.tensors
    assert "b.node" in float_nodes(model, seen, [])
