import numpy as np
import pytest

from fusewright.optimizer.graph.query import constant_of
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import always_faster, assert_same_answers, fuse_model

ONE_STEP = 0.02


def weights(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(count):
    return np.linspace(0.001, 0.004, count)


def graph(layer, shape="N,8", axis=1):
    rank = ",".join("?" * (shape.count(",") + 1))
    return f"""g (float[{shape}] x) => (float[{rank}] y) {{
        q = QuantizeLinear(x, sx, zx) a = DequantizeLinear(q, sx, zx)
        b = DequantizeLinear<axis={axis}>(w, sw, zw) {layer} }}"""


REQUANTIZE = "r = QuantizeLinear(p, sy, zy) y = DequantizeLinear(r, sy, zy)"
INPUT = {"sx": np.float32(0.02), "zx": np.uint8(120)}


@pytest.mark.parametrize("input_type", [np.uint8, np.int8])
@pytest.mark.parametrize("weight_type", [np.uint8, np.int8])
def test_a_matmul_sums_integers_and_scales_once(fused, input_type, weight_type):
    outcome = fused(
        graph("y = MatMul(a, b)", "N,3,8"),
        sx=np.float32(0.02),
        zx=input_type(100),
        w=weights(8, 8, dtype=weight_type),
        sw=scales(8),
        zw=weights(8, dtype=weight_type),
    )
    assert outcome.ops == "QuantizeLinear MatMulInteger Cast Mul"
    assert outcome.shared_ops == "QuantizeLinear DequantizeLinear DequantizeLinear MatMul"


def test_a_gemm_keeps_its_transposition_alpha_and_beta(fused):
    outcome = fused(
        graph("y = Gemm<transB=1, alpha=0.5, beta=2.0>(a, b, c)", axis=0),
        **{**INPUT, "w": weights(5, 8), "sw": scales(5), "zw": np.zeros(5, np.int8)},
        c=normal(5),
    )
    assert outcome.fired("dequantize-into-matmulinteger")


@pytest.mark.parametrize(("peak", "stored"), [(64, np.int8), (65, np.uint8)])
def test_weights_that_could_saturate_are_stored_unsigned(fused, peak, stored):
    outcome = fused(
        graph(f"p = MatMul(a, b) {REQUANTIZE}"),
        tolerance=ONE_STEP,
        **{**INPUT, "sy": np.float32(0.02), "zy": np.uint8(128)},
        w=weights(8, 8).clip(-peak, peak),
        sw=np.float32(0.003),
        zw=np.int8(0),
    )
    assert outcome.ops == "QuantizeLinear QLinearMatMul DequantizeLinear"
    assert constant_of(outcome.fused.lossless.graph[1].inputs[3]).dtype == stored


@pytest.mark.parametrize(
    ("ending", "zero_point", "op"),
    [
        (f"p = Identity(c) {REQUANTIZE}", 128, "QLinearConv"),
        (f"p = Relu(c) {REQUANTIZE}", 0, "QLinearConv"),
        (f"p = Relu(c) {REQUANTIZE}", 128, "ConvInteger"),
        ("y = Tanh(c)", 0, "ConvInteger"),
    ],
)
def test_a_conv_becomes_an_integer_op(fused, ending, zero_point, op):
    outcome = fused(
        graph(
            f"d = DequantizeLinear<axis=0>(bias, sb) c = Conv<pads=[1,1,1,1]>(a, b, d) {ending}",
            "N,2,5,5",
            axis=0,
        ),
        tolerance=ONE_STEP,
        **{**INPUT, "sy": np.float32(0.03), "zy": np.uint8(zero_point)},
        w=weights(4, 2, 3, 3),
        sw=scales(4),
        zw=np.zeros(4, np.int8),
        bias=np.int32([900, -900, 0, 4000]),
        sb=0.02 * scales(4),
    )
    assert op in outcome.ops


def test_scales_along_the_summed_axis_are_applied_before_the_sum(fused):
    outcome = fused(
        graph("y = Gemm(a, b)", axis=0),
        **{**INPUT, "w": weights(8, 8) // 2, "sw": scales(8), "zw": np.zeros(8, np.int8)},
    )
    assert "summed axis" in outcome.declined("dequantize-into-matmulinteger")
    assert outcome.fired("dequantize-in-float")  # The runtime's own fusion misreads the axis.


FLOAT_INPUT = """g (float[N,32] x) => (float[N,4] y) {{
    b = DequantizeLinear<{}>(w, sw, zw) y = MatMul(x, b) }}"""


def test_a_float_input_is_scaled_after_the_product_and_the_weights_stay_small(fused):
    outcome = fused(FLOAT_INPUT.format("axis=1"), w=weights(32, 4), sw=scales(4), zw=weights(4))
    assert outcome.ops == "Cast Sub MatMul Mul"


def test_scales_for_each_block_are_declined(fused):
    outcome = fused(
        FLOAT_INPUT.format("axis=0, block_size=16"),
        opset=21,
        tolerance=2e-2,
        w=weights(32, 4),
        sw=scales(8).reshape(2, 4),
        zw=np.zeros((2, 4), np.int8),
    )
    assert "each block" in outcome.declined("dequantize-after-matmul")


def test_an_integer_op_that_measures_slower_is_not_kept(fused):
    outcome = fused(
        graph("y = MatMul(a, b)"),
        is_faster=always_faster,
        **{**INPUT, "w": weights(8, 8) // 2, "sw": np.float32(0.01), "zw": np.int8(0)},
    )
    assert outcome.declined("dequantize-into-matmulinteger") == "it measured slower"


def test_speed_does_not_excuse_saturation(tmp_path):
    model = parse_model(
        graph("y = MatMul(a, b)"),
        **{**INPUT, "w": np.full((8, 8), 127, np.int8), "sw": np.float32(0.01), "zw": np.int8(0)},
    )
    bright = {"x": np.full((2, 8), 2.5, np.float32)}
    outcome = fuse_model(model, tmp_path, feeds=[bright], is_faster=always_faster)
    assert_same_answers(outcome, tmp_path, feed=bright)
    original = Session(tmp_path / "original.onnx").run(bright)["y"]
    saturates = not np.allclose(
        original, Session(outcome.fused.lossless_path).run(bright)["y"], 0.02
    )
    assert (outcome.fused.repairs_drift and not outcome.fused.drifts) == saturates


@pytest.mark.parametrize(("depth", "fires"), [(33025, True), (33026, False)])
def test_sums_that_some_input_would_overflow_stay_in_float(tmp_path, depth, fires):
    model = parse_model(
        graph("y = Gemm(a, b)", f"N,{depth}"),
        sx=np.float32(0.02),
        zx=np.uint8(0),
        sw=np.float32(0.01),
        zw=np.uint8(0),
        w=np.full((depth, 1), 255, np.uint8),
    )
    outcome = fuse_model(model, tmp_path)
    assert bool(outcome.fired("dequantize-into-matmulinteger")) == fires
    assert ("overflow" in outcome.declined("dequantize-into-matmulinteger")) != fires
