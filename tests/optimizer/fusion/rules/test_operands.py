import numpy as np
import pytest

from tests.graphs import normal


@pytest.mark.parametrize(
    ("pad", "pads", "conv", "reason"),
    [
        ("Pad(x, p)", [0, 0, 1, 2, 0, 0, 0, 3], "<pads=[1,0,0,1]>", ""),
        ("Pad(x, p, , last)", [1, 2], '<auto_pad="VALID">', ""),
        ("Pad(x, p)", [0, 0, -1, 0, 0, 0, 0, 0], "", "crops"),
        ("Pad(x, p)", [1, 0, 0, 0, 0, 0, 0, 0], "", "batch"),
        ("Pad(x, p, one)", [0, 0, 1, 1, 0, 0, 1, 1], "", "zeros"),
        ('Pad<mode="reflect">(x, p)', [0, 0, 1, 1, 0, 0, 1, 1], "", "zeros"),
        ("Pad(x, p)", [0, 0, 1, 1, 0, 0, 1, 1], '<auto_pad="SAME_LOWER">', "own padding"),
    ],
)
def test_only_zeros_around_the_image_become_a_convs_pads(fused, pad, pads, conv, reason):
    outcome = fused(
        f"g (float[N,2,5,5] x) => (float[M,3,H,W] y) {{ t = {pad} y = Conv{conv}(t, w) }}",
        opset=18,
        w=normal(3, 2, 3, 3),
        p=pads,
        one=np.float32(1),
        last=[-1],
    )
    assert outcome.ops == ("Pad Conv" if reason else "Conv")
    assert reason in outcome.declined("pad-into-conv")


@pytest.mark.parametrize(("rows", "ops"), [("N", "Gemm"), ("N,3", "MatMul Add")])
def test_matmul_and_bias_become_a_gemm_on_a_matrix(fused, rows, ops):
    outcome = fused(
        f"g (float[{rows},4] x) => (float[{rows},5] y) {{ [fc] p = MatMul(x, w) y = Add(p, b) }}",
        w=normal(4, 5),
        b=normal(5),
    )
    assert outcome.ops == ops
    assert outcome.fused.model.graph[0].name == "fc"
