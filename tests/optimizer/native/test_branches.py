import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.lower import lower
from tests.graphs import normal
from tests.optimizer.native.lowering import lower_and_compare
from tests.optimizer.native.models import Int8, qdq_model


def two_ways(opset=17):
    """Both branches read the same weights, and tensors that a kernel outside them wrote."""
    return qdq_model(
        """g (float[N,8,H,W] x, bool first) => (float[?,?,?,?] y) {
            input = QDQ[0.03, 128](x)
            stem = Conv<pads=[1,1,1,1]>(input, w)  middle = QDQ[0.05, 128](stem)
            y = If(first) <
                then_branch = t () => (float[?,?,?,?] a) {
                    left = Conv<pads=[1,1,1,1]>(middle, w)  sum = Add(left, middle)  a = Relu(sum)
                },
                else_branch = e () => (float[?,?,?,?] b) {
                    right = Conv(middle, w)  b = Mul(right, right)
                }>
        }""",
        opset=opset,
        w=Int8((8, 8, 3, 3)),
    )


def feed_of(first):
    return {"x": normal(2, 8, 6, 5), "first": np.array(first)}


@pytest.mark.parametrize("first", [True, False])
def test_layers_in_both_branches_run_on_the_kernels(first, tmp_path):
    lowering = lower_and_compare(two_ways(), feed_of(first), tmp_path)
    assert (set(lowering.layers), lowering.declined) == ({"stem", "left", "right"}, ())
    for node in ops.native_nodes(lowering.model):
        assert all(v.graph is node.graph for v in node.inputs if v.const_value is not None)


def test_each_branch_is_verified_on_a_sample_that_takes_it(tmp_path):
    built = build_native(two_ways(), [feed_of(True), feed_of(False)], tmp_path, threads=1)
    checks = {check.name: check for check in built.verification.layers}
    assert all(check.passed and check.kernel_ran for check in checks.values())
    assert (checks["left"].op, checks["right"].sums_exact) == ("Conv+Add+Relu", True)


def test_a_branch_that_no_sample_takes_stays_with_the_runtime(tmp_path):
    built = build_native(two_ways(), [feed_of(True)], tmp_path, threads=1)
    assert ops.names_of(built.model, ops.CONV) == ["stem", "left"]
    [declined] = built.verification.declined
    assert declined.node == "right"
    assert declined.reason.endswith("takes its branch")
    assert all(check.passed for check in built.verification.layers)
    onnx.checker.check_model(ir.to_proto(built.model), full_check=True)


def test_a_1d_conv_in_a_branch_is_declined():
    model = qdq_model(
        """g (float[1,8,9] x, bool first) => (float[?,?,?] y) {
            input = QDQ[0.03, 128](x)
            y = If(first) <then_branch = t () => (float[?,?,?] a) { a = Conv(input, w) },
                           else_branch = e () => (float[?,?,?] b) { b = Neg(x) }>
        }""",
        w=Int8((8, 8, 3)),
    )
    [declined] = lower(model).declined
    assert "the kernel takes 4 axes" in declined.reason
