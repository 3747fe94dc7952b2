import numpy as np
import pytest

from tests.graphs import normal


def test_weights_behind_nodes_become_initializers(fused):
    outcome = fused(
        """g (float[N,2] x) => (float[N,2] y) {
            k = Constant<value = float[2,2] {1, 2, 3, 4}>()
            t = Transpose(k) r = Sqrt(t) a, b = Split<axis=0>(r) w = Concat<axis=0>(b, a)
            y = MatMul(x, w) }"""
    )
    assert outcome.ops == "MatMul"


@pytest.mark.parametrize(
    ("weight", "reason"),
    [
        ("w = Expand(row, size)", "bytes to the file"),
        ("w = Cast<to=1>(steps)", "quantization"),
        ("w = Cast<to=1>(halves)", "bytes to the file"),
    ],
)
def test_folding_does_not_blow_up_the_file(fused, weight, reason):
    outcome = fused(
        f"g (float[N,128] x) => (float[N,128] y) {{ {weight} y = MatMul(x, w) }}",
        row=normal(128),
        size=[128, 128],
        steps=np.ones((128, 128), np.int8),
        halves=normal(128, 128).astype(np.float16),
    )
    assert reason in outcome.declined("fold-constants")
    assert outcome.fused.lossless_path.stat().st_size < 128 * 128 * 4


def test_a_tied_weight_is_not_stored_twice(fused):
    outcome = fused(
        """g (int64[N] ids) => (float[N,100] y) {
            e = Gather(table, ids) t = Transpose(table) y = MatMul(e, t) }""",
        table=normal(100, 64),
    )
    assert outcome.ops == "Gather Transpose MatMul"


def test_quantizing_a_constant_is_folded_but_not_dequantizing_it(fused):
    outcome = fused(
        """g (float[N,4] x) => (float[N,4] y) {
            q = QuantizeLinear(k, s, z) d = DequantizeLinear(q, s, z) y = Add(x, d) }""",
        k=normal(4),
        s=np.float32(0.1),
        z=np.int8(0),
    )
    assert outcome.ops == "DequantizeLinear Add"


def test_random_numbers_are_drawn_on_every_run(fused):
    outcome = fused(
        "g (float[4] x) => (float[4] y) { r = RandomNormalLike<seed=3.0>(k) y = Add(x, r) }",
        k=normal(4),
    )
    assert outcome.ops == "RandomNormalLike Add"


def test_a_range_still_loads_once_its_limit_is_constant(fused):
    outcome = fused(
        """g (int64[1] x) => (int64[N] y) {
            n = Shape(x) size = Abs(n) limit = Reshape(three, size)
            y = Range(zero, limit, step) }""",
        zero=np.int64(0),
        three=[3],
        step=np.int64(1),
    )
    assert outcome.ops == "Identity"


def reshaped_by(source, entries, inputs="float[N,4,H] x"):
    return f"""g ({inputs}) => (float[?,?,?] y) {{
        s = Shape({source}) n = Gather(s, i0) c = Gather(s, i1) h = Slice(s, i2, i3)
        target = Concat<axis=0>({entries}) y = Reshape(x, target) }}"""


INDICES = {"i0": [0], "i1": [1], "i2": [2], "i3": [3], "rest": [-1]}


@pytest.mark.parametrize("entries", ["n, i2, rest", "n, rest, c"])
def test_a_computed_target_becomes_constant_and_stays_dynamic(fused, entries):
    assert fused(reshaped_by("x", entries), **INDICES).ops == "Reshape"


def test_a_target_that_moves_dynamic_axes_stays_computed(fused):
    outcome = fused(reshaped_by("x", "h, c, n"), **INDICES)
    assert "only known at run time" in outcome.declined("fold-reshape-target")
    assert len(outcome.fired("fold-shapes")) == 1


def test_axes_of_one_name_are_not_taken_for_equal(fused):
    outcome = fused(reshaped_by("x", "h, c, n", "float[N,4,N] x"), **INDICES)
    assert "Shape" in outcome.ops
