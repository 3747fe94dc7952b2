"""Winograd's algorithm with both factors rounded to bytes."""

import numpy as np
import pytest

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.native_op import Algorithms
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from tests.graphs import normal, run_model
from tests.optimizer.native.models import Int8, qdq_model, run_kernels

IN_BYTES = Algorithms(byte_winograd=["conv"])


def conv(attributes, inputs=40):
    return qdq_model(
        f"""g (float[N,{inputs},H,W] x) => (float[?,?,?,?] y) {{
            input = QDQ[0.03, 100](x)  conv = Conv<{attributes}>(input, w)  y = Relu(conv)
        }}""",
        w=Int8((19, inputs, 3, 3)),
    )


@pytest.mark.parametrize(
    ("images", "pads"), [((2, 7, 6), [1, 1, 1, 1]), ((1, 3, 8), [0, 2, 0, 1]), ((1, 1, 1), [1] * 4)]
)
def test_it_has_the_bits_of_its_definition_and_is_close_to_the_conv(
    instruction_set, images, pads, tmp_path
):
    model, feed = conv(f"pads={pads}"), {"x": normal(images[0], 40, *images[1:])}
    lowered = lower(model, algorithms=IN_BYTES).model
    got, exact = run_kernels(lowered, feed, tmp_path)["y"], run_model(model, feed, tmp_path)["y"]

    np.testing.assert_array_equal(got, run_model(lowered, feed, tmp_path)["y"], strict=True)
    assert 0 < np.square(got - exact).sum() < 1e-3 * np.square(exact).sum()


def test_a_job_verifies_it(tmp_path):
    feed = {"x": normal(1, 40, 5, 5)}
    built = build_native(conv("pads=[1,1,1,1]"), [feed], tmp_path, threads=1, algorithms=IN_BYTES)
    check = built.verification.layers[-1]
    assert (check.kernel, check.passed, check.max_error_steps) == (ops.BYTE_WINOGRAD_CONV, True, 0)


@pytest.mark.parametrize(("attributes", "inputs"), [("strides=[2,2]", 40), ("group=1", 31)])
def test_the_kernel_refuses_another_kind_of_conv(attributes, inputs, tmp_path):
    lowered = lower(conv(attributes, inputs), algorithms=IN_BYTES).model
    with pytest.raises(RuntimeRefusalError, match="takes a dense 3x3 window"):
        run_kernels(lowered, {"x": normal(1, inputs, 5, 5)}, tmp_path)
