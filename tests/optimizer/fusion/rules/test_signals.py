import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import always_faster, assert_same_answers, fuse_model


def conv(attributes, taps=3):
    return parse_model(
        f"g (float[N, 16, 20] x) => (float[N, 16, ?] y) {{ y = Conv<{attributes}>(x, w, b) }}",
        w=normal(16, 16, taps),
        b=normal(16),
    )


@pytest.mark.parametrize(
    "attributes",
    [
        "pads = [4, 1], dilations = [2], kernel_shape = [3]",
        'auto_pad = "SAME_LOWER", strides = [2]',
    ],
)
def test_a_1d_conv_becomes_a_2d_one_where_that_is_faster(tmp_path, attributes):
    outcome = fuse_model(conv(attributes), tmp_path, is_faster=always_faster)
    assert (outcome.ops, outcome.shared_ops) == ("Unsqueeze Conv Squeeze", "Conv")
    assert_same_answers(outcome, tmp_path)


def test_a_conv_of_one_tap_stays(tmp_path):
    assert fuse_model(conv("group = 1", taps=1), tmp_path, is_faster=always_faster).ops == "Conv"
