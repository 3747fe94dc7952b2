"""A network stays channels-last through float layers and through the ops between its layers."""

import numpy as np
import pytest

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.plan import BALANCED, FLOAT
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.native.lowering import (
    IMAGES,
    after_conv,
    fused,
    image_model,
    lower_and_compare,
)
from tests.optimizer.native.models import Int8
from tests.optimizer.quantization.calibrated import Calibrated

CONSTANTS = {
    "v": normal(8, 8, 1, 1, scale=0.4),
    "gain": normal(8, 1, 1),
    "twice": np.float32([1, 1, 2, 2]),
    "uneven": np.float32([1, 1, 1.5, 2]),
    "sizes": np.int64([3, 5]),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "four": np.int64([4]),
}


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("between", "kernel"),
    [
        (
            "p = GlobalAveragePool(a) s = Conv(p, v) g = HardSigmoid(s) b = Mul(g, a)",
            ops.ELEMENTWISE,
        ),
        ("p = GlobalMaxPool(a) s = Conv(p, v) g = Sigmoid(s) b = Mul(a, g)", ops.ELEMENTWISE),
        ("b = Resize(a, , twice)", "RepeatPixels"),
        ("l, r = Split<axis=1>(a, sizes) b = Concat<axis=1>(r, l)", None),
        ("l = Slice(a, zero, four, one) b = Concat<axis=-3>(l, l)", None),
        ("s = Softplus(a) t = Tanh(s) b = Div(t, gain)", None),
    ],
)
def test_float_layers_stay_in_one_layout(between, kernel, opset, tmp_path):
    model = image_model(f"a = Conv(x, v) {between} y = Conv(b, v)", opset=opset, **CONSTANTS)
    lowered = op_types(lower_and_compare(model, IMAGES, tmp_path, tolerance=1e-4).model)
    assert lowered.count("Transpose") == 2
    assert kernel is None or kernel + ops.TO_FLOAT in lowered


@pytest.mark.parametrize(
    "resize",
    [
        "Resize(a, , uneven)",
        'Resize<mode="linear">(a, , twice)',
        'Resize<coordinate_transformation_mode="align_corners">(a, , twice)',
        'Resize<nearest_mode="floor">(a, , twice)',
    ],
)
def test_a_resize_that_does_more_than_repeat_is_left_to_the_runtime(resize, tmp_path):
    model = image_model(f"a = Conv(x, v) b = {resize} y = Conv(b, v)", **CONSTANTS)
    assert "Resize" in op_types(lower_and_compare(model, IMAGES, tmp_path, tolerance=1e-4).model)


def test_ops_that_only_move_values_work_on_levels(tmp_path):
    body = """
        a = QDQ[0.04, 128](conv)
        up = Resize(a, , twice)  b = QDQ[0.04, 128](up)
        left, right = Split<axis=1>(b, sizes)  l = QDQ[0.04, 128](left)  r = QDQ[0.04, 128](right)
        joined = Concat<axis=1>(r, l)  c = QDQ[0.04, 128](joined)
        y = Conv(c, w)"""
    lowering = lower_and_compare(after_conv(body, **CONSTANTS), IMAGES, tmp_path)
    run = [ops.QUANTIZE, ops.CONV, "RepeatPixels", "Split", "Concat", ops.CONV + ops.TO_FLOAT]
    assert op_types(lowering.model) == [*run, "Transpose"]


def test_a_mixed_plan_converts_in_its_kernels_and_rounds_only_where_it_must(tmp_path):
    model = parse_model(
        """g (float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
            a = Conv(x, v)  b = HardSwish(a)
            c = Conv(b, v)  d = Relu(c)
            e = Conv<group = 8, pads = [1, 1, 1, 1]>(d, depthwise)  f = Relu(e)
            y = Conv(f, v)
        }""",
        v=CONSTANTS["v"],
        depthwise=normal(8, 1, 3, 3),
    )
    net = Calibrated(model, tmp_path)
    portable = net.build({"e": FLOAT})
    build = build_native(portable, net.feeds[:2], tmp_path, threads=1)

    to_float = ops.CONV + ops.TO_FLOAT
    run = [ops.QUANTIZE, ops.CONV, to_float, "Float32Conv", to_float, "Transpose"]
    assert op_types(build.model) == run
    assert all(check.passed for check in build.verification.layers)
    assert fused(lower(portable))["a.node"] == "Conv+HardSwish"
    assert net.sqnr(build.model) > net.sqnr(portable)


def test_a_pointwise_conv_can_scale_each_pixel_and_channel(tmp_path):
    model = parse_model(
        """g (float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
            a = Conv<group = 8>(x, uneven)  b = Conv(a, v, bias)  y = HardSwish(b)
        }""",
        uneven=np.geomspace(1, 100, 8).reshape(8, 1, 1, 1),
        v=CONSTANTS["v"] / np.geomspace(1, 100, 8).reshape(8, 1, 1),
        bias=normal(8),
    )
    net = Calibrated(model, tmp_path)
    build = build_native(net.build({"a": FLOAT, "b": BALANCED}), net.feeds[:2], tmp_path, threads=1)
    checks = [(c.op, c.kernel, c.passed) for c in build.verification.layers]
    assert checks == [
        ("Conv", "Float32Conv", True),
        ("Conv+Add+HardSwish", "DynamicMatMul", True),
    ]
    assert net.sqnr(build.model) > net.sqnr(lower(net.build({"a": FLOAT})).model) + 3


def test_only_depthwise_weights_get_the_eighth_bit(tmp_path):
    model = parse_model(
        "g (float[1,8,6,6] x) => (float[1,8,4,4] y) { a = Conv<group=8>(x, d) y = Conv(a, v) }",
        d=normal(8, 1, 3, 3),
        v=CONSTANTS["v"],
    )
    net = Calibrated(model, tmp_path)
    lowered = lower(
        net.quantizer.build(net.plan().model_copy(update={"wide_depthwise": True}))
    ).model
    weights = [lowered.graph.node(name).inputs[1].const_value for name in ("a.node", "y.node")]
    assert [np.abs(each.numpy()).max() for each in weights] == [127, 64]


def test_a_layer_in_a_body_still_reads_what_a_native_layer_writes(tmp_path):
    model = after_conv(
        """a = QDQ[0.05, 128](conv)
        flag = Constant<value = bool {1}>()
        z = If(flag) <then_branch = t () => (float[] c) { c = Conv(a, v) },
                      else_branch = e () => (float[] n) { n = Neg(a) }>
        y = Neg(z)""",
        v=Int8((8, 8, 1, 1)),
    )
    assert "conv" in lower_and_compare(model, IMAGES, tmp_path, tolerance=0.1).layers
