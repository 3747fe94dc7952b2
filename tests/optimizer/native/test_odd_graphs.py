"""Valid graphs that look like something that lowering takes, but for a detail."""

import numpy as np
import pytest

from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.lower import lower
from tests.graphs import normal, op_types
from tests.optimizer.native.lowering import fused, lower_and_compare
from tests.optimizer.native.models import qdq_model

CONSTANTS = {
    "v": normal(8, 8, 1, 1, scale=0.4),
    "whole": normal(8, 8, 1, 1, scale=30).astype(np.int8),
    "step": np.float32(0.01),
    "gain": normal(1, 8, 1, 1),
    "twice": np.float32([1, 1, 2, 2]),
    "sizes": np.int64([1, 8, 12, 12]),
}
DYNAMIC_CONV = """
    q, s, z = DynamicQuantizeLinear(e)  c = ConvInteger(q, whole, z)
    f = Cast<to=1>(c)  both = Mul(s, step)  d = Mul(f, both)
"""
FEED = {"x": normal(1, 8, 6, 6)}


def model_of(body, shape="1,8,6,6", outputs="float[?,?,?,?] y"):
    model = qdq_model(f"g (float[{shape}] x) => ({outputs}) {{ {body} }}", **CONSTANTS)
    model.opset_imports["com.microsoft"] = 1
    return model


@pytest.mark.parametrize("between", ["Tanh(a)", "QDQ[0.05, 128](a)"])
def test_types_are_known_past_an_op_that_stops_inference(between, tmp_path, caplog):
    model = model_of(f"""
        e = com.microsoft.Gelu(x)  a = Conv(e, v)  b = {between}
        c = Resize(b, , twice)  d = Conv(c, v)  m = GlobalAveragePool(b)  y = Max(d, m)""")
    lowered = op_types(lower_and_compare(model, FEED, tmp_path).model)
    assert "RepeatPixelsToFloat" in lowered
    assert "Float32GlobalAveragePoolToFloat" in lowered
    assert not caplog.records


@pytest.mark.parametrize(
    "reader", ["Resize(a, , , sizes)", 'Conv<auto_pad="SAME_LOWER", strides=[2,2]>(a, wide)']
)
def test_a_size_that_inference_gets_wrong_is_not_relied_on(reader, tmp_path):
    model = model_of(
        f"""
        p = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)
        wide = Constant<value = float[1,8,2,2] {{{",".join("12" * 16)}}}>()
        a = Conv(p, v)  y = {reader}""",
        "1,8,5,5",
    )
    lower_and_compare(model, {"x": normal(1, 8, 5, 5)}, tmp_path, tolerance=1e-4)


def test_a_factor_that_adds_the_batch_axis_stays_ahead_of_a_dynamic_conv(tmp_path):
    model = model_of(f"e = Mul(x, gain) {DYNAMIC_CONV} y = Neg(d)", "8,6,6")
    lowering = lower_and_compare(model, {"x": normal(8, 6, 6)}, tmp_path, tolerance=0.1)
    assert lowering.layers == ("c",)


def test_a_layer_that_reads_a_constant_is_declined(tmp_path):
    model = model_of(DYNAMIC_CONV.replace("(e)", "(gain)") + "y = Add(d, x)")
    build = build_native(model, [FEED], tmp_path, threads=1)
    assert [each.reason for each in build.verification.declined] == ["its input is a constant"]


def test_a_probability_after_a_gate_is_left_to_the_runtime():
    model = model_of("a = Conv(x, v)  g = Sigmoid(a)  m = Mul(g, x)  y = Sigmoid(m)")
    assert fused(lower(model)) == {"a": "Conv+Sigmoid+Mul"}


def test_an_output_may_be_declared_with_the_wrong_rank():
    model = model_of("a = Conv(x, v)  y = Relu(a)", outputs="float[?,?,?,?] y, float[1] a")
    assert lower(model).layers == ("a",)


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_window_that_is_larger_than_its_input_is_left_to_the_runtime(pool, tmp_path):
    body = f"""
        a = Conv(x, v)  b = QDQ[0.02, 128](a)
        p = {pool}<kernel_shape=[7,7], strides=[2,2]>(b)  y = QDQ[0.02, 128](p)"""
    lowering = lower_and_compare(model_of(body), FEED, tmp_path, tolerance=0.02)
    assert [each.reason for each in lowering.declined] == ["its window is larger than its input"]
