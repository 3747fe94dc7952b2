import numpy as np

from tests.graphs import normal, op_types, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

LEVELS = np.clip(normal(32, 32, scale=40), -127, 127).astype(np.int8)


def test_a_float16_run_of_layers_is_cast_only_at_its_ends(tmp_path):
    model = parse_model(
        """g (float16[1, 8, 8, 8] x) => (float16[1, 8, 8, 8] y) {
            a = Conv(x, w)  b = Relu(a)  c = Conv(b, w)  d = Add(c, b)  y = Relu(d)
        }""",
        w=normal(8, 8, 1, 1).astype(np.float16),
    )
    net = Calibrated(model, tmp_path)
    quantized = net.build()
    assert op_types(quantized).count("Cast") == 2
    assert net.kernels(quantized)["QLinearConv"] == 2
    assert net.sqnr(quantized) > 25


def test_stored_integer_weights_keep_their_axis_through_a_transpose(tmp_path):
    model = parse_model(
        """g (float[4, 32] x) => (float[4, 32] y) {
            w = DequantizeLinear<axis = 0>(levels, scales)  t = Transpose(w)  y = MatMul(x, t)
        }""",
        levels=LEVELS,
        scales=np.geomspace(0.01, 1, 32),
    )
    net = Calibrated(model, tmp_path)
    assert op_types(net.model) == ["MatMul"]
    assert net.sqnr(net.build()) > 30


def test_a_layer_that_is_quantized_already_is_left_alone(tmp_path):
    model = parse_model(
        """g (float[4, 32] x) => (float[4, 32] y) {
            q = QuantizeLinear(x, scale)  d = DequantizeLinear(q, scale)
            w = DequantizeLinear(levels, scale)  y = MatMul(d, w)
        }""",
        levels=LEVELS,
        scale=0.02,
    )
    net = Calibrated(model, tmp_path)
    assert op_types(net.model) == op_types(model)
    assert not net.quantizer.layers


def test_a_gemm_with_a_computed_addend_becomes_a_layer_and_an_add(tmp_path):
    model = parse_model(
        "g (float[4, 32] x, float[4, 32] c) => (float[4, 32] y) { y = Gemm(x, w, c) }",
        w=normal(32, 32),
    )
    net = Calibrated(model, tmp_path)
    assert op_types(net.model) == ["Gemm", "Add"]
    assert 25 < net.sqnr(net.build()) < 60


def test_an_average_pool_loses_dilations_that_its_integer_kernel_would_refuse(tmp_path):
    model = parse_model(
        """g (float[1, 8, 8, 8] x) => (float[1, 8, 7, 7] y) {
            a = Conv(x, w)
            b = AveragePool<kernel_shape = [2, 2], dilations = [1, 1]>(a)
            y = Conv(b, w)
        }""",
        opset=19,
        w=normal(8, 8, 1, 1),
    )
    net = Calibrated(model, tmp_path)
    assert net.kernels(net.build())["QLinearAveragePool"] == 1
