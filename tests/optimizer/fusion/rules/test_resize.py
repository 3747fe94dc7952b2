import numpy as np
import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import assert_same_answers, fuse_model


def resized(attributes):
    return parse_model(
        f"""g (float[H,W] x) => (float[1,3,H,W] y) {{
            size = Shape(x)  sizes = Concat<axis = 0>(first, size)
            y = Resize<{attributes}>(table, , , sizes)
        }}""",
        opset=18,
        table=normal(1, 3, 6, 5),
        first=[1, 3],
    )


@pytest.mark.parametrize(
    "more",
    [
        "",
        ", antialias = 1",
        ", exclude_outside = 1, cubic_coeff_a = -0.5",
        ', coordinate_transformation_mode = "align_corners"',
        ', coordinate_transformation_mode = "asymmetric"',
        ', coordinate_transformation_mode = "pytorch_half_pixel"',
    ],
)
def test_a_cubic_resize_of_a_table_is_two_products_at_every_size(tmp_path, more):
    outcome = fuse_model(resized('mode = "cubic"' + more), tmp_path)
    assert outcome.left_out == {} and outcome.ops.count("MatMul") == 2
    for size in [(1, 1), (6, 5), (6, 9), (3, 5), (13, 2)]:
        assert_same_answers(outcome, tmp_path, feed={"x": np.zeros(size, np.float32)})


def test_a_linear_resize_is_fast_enough(tmp_path):
    assert "MatMul" not in fuse_model(resized('mode = "linear"'), tmp_path).ops
