import numpy as np
import pytest

from tests.graphs import normal


@pytest.mark.parametrize(
    ("scale", "zero_point", "pairs"),
    [(0.1, np.uint8(128), 1), (0.2, np.uint8(128), 2), (0.1, np.uint8(120), 2)],
)
def test_only_a_second_pair_on_the_same_grid_goes(fused, scale, zero_point, pairs):
    outcome = fused(
        """g (float[N,8] x) => (float[N,8] y) {
            q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
            r = QuantizeLinear(d, s2, z2) y = DequantizeLinear(r, s2, z2) }""",
        tolerance=1e-5 if pairs == 1 else 0.1,  # The runtime itself merges unequal pairs.
        s=np.float32(0.1),
        z=np.uint8(128),
        s2=np.float32(scale),
        z2=zero_point,
    )
    assert outcome.ops.split() == ["QuantizeLinear", "DequantizeLinear"] * pairs


def test_a_transpose_moves_into_the_weights_with_their_axis(fused):
    outcome = fused(
        """g (float[N,4] x) => (float[N,4] y) {
            d = DequantizeLinear<axis=0>(w, s) t = Transpose(d) y = MatMul(x, t) }""",
        w=normal(4, 4, scale=40).astype(np.int8),
        s=np.array([0.1, 0.2, 0.3, 0.4]),
    )
    assert outcome.shared_ops == "DequantizeLinear MatMul"


def test_what_the_runtime_does_to_the_original_too_is_noted(fused):
    outcome = fused(
        """g (float[N,8] x) => (float[N,8] y) {
            q = QuantizeLinear(x, fine, z) d = DequantizeLinear(q, fine, z)
            r = QuantizeLinear(d, coarse, z) y = DequantizeLinear(r, coarse, z) }""",
        tolerance=0.5,
        fine=np.float32(0.05),
        coarse=np.float32(0.5),
        z=np.uint8(128),
    )
    assert outcome.fused.drifts
