import numpy as np
import pytest

from fusewright.optimizer.graph.query import constant_of
from fusewright.optimizer.quantization.plan import FLOAT, Form, LayerPlan
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.quantization.calibrated import Calibrated


def conv_model(body, outputs="float[1, 16, 8, 8] y", **extra):
    weights = {f"w{i}": normal(16, 16, 1, 1, seed=i, scale=0.25) for i in range(4)}
    used = {name: array for name, array in weights.items() if name in body}
    return parse_model(f"g (float[1, 16, 8, 8] x) => ({outputs}) {{ {body} }}", **used | extra)


def conversions(kernels):
    return kernels["QuantizeLinear"], kernels["DequantizeLinear"]


def test_a_residual_network_runs_on_integers_from_the_first_conv_to_the_last(tmp_path):
    net = Calibrated(
        conv_model("""
            a = Conv(x, w0)  b = Relu(a)
            c = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b)
            d = Conv(c, w1)  e = LeakyRelu<alpha = 0.1>(d)
            shortcut = Conv(c, w2)
            f = Conv(e, w3)  h = Add(f, shortcut)  y = Relu(h)
        """),
        tmp_path,
    )
    model = net.build()
    kernels = net.kernels(model)
    assert (kernels["QLinearConv"], kernels["QLinearAdd"], kernels["QLinearLeakyRelu"]) == (4, 1, 1)
    assert conversions(kernels) == (1, 1)
    assert not {"Conv", "Relu", "Add"} & kernels.keys()
    assert net.sqnr(model) > 20


def test_weights_cannot_saturate_a_pair_of_products(tmp_path):
    ones = np.ones((16, 16, 1, 1))
    net = Calibrated(conv_model("y = Conv(x, ones)", ones=ones), tmp_path, lambda x: 9 + x)
    model = net.build()
    (levels,) = [a for a in map(constant_of, model.graph.initializers.values()) if a.ndim == 4]
    assert levels.dtype == np.int8
    assert np.abs(levels).max() == 64
    exact, fast = net.outputs(model, optimize=False)["y"], net.outputs(model)["y"]
    assert np.abs(exact - fast).max() <= exact.max() / 255 * 1.01


@pytest.mark.parametrize("between", ["b = Relu(a)", "b = Transpose<perm = [0, 1, 3, 2]>(a)"])
def test_the_runtime_does_not_quantize_a_layer_that_the_plan_keeps_in_float(tmp_path, between):
    body = f"a = Conv(x, w0)  {between}  c = Conv(b, w1)  d = Relu(c)  y = Conv(d, w2)"
    net = Calibrated(conv_model(body), tmp_path)
    assert net.kernels(net.build({"c": FLOAT}))["QLinearConv"] == 2


def test_a_concat_has_one_scale_and_so_is_a_plain_copy(tmp_path):
    body = """
        a = Conv(x, w0)  b = Relu(a)  c = Conv(x, big)  d = Relu(c)
        e = Concat<axis = 1>(b, d)  y = Conv(e, wide)
    """
    net = Calibrated(
        conv_model(body, big=normal(16, 16, 1, 1), wide=normal(16, 32, 1, 1)), tmp_path
    )
    model = net.build()
    (concat,) = [node for node in model.graph if node.op_type == "Concat"]
    ends = [*(value.producer() for value in concat.inputs), *concat.outputs[0].consumers()]
    assert len({tuple(constant_of(v).item() for v in node.inputs[1:]) for node in ends}) == 1
    assert conversions(net.kernels(model)) == (1, 1)
    assert net.sqnr(model) > 25


def test_a_relu_keeps_its_own_scale_beside_a_signed_concat_input(tmp_path):
    body = """
        a = Conv(x, w0)  b = Relu(a)  c = Conv(x, w1)
        e = Concat<axis = 1>(b, c)  y = Conv(e, wide)
    """
    net = Calibrated(conv_model(body, wide=normal(16, 32, 1, 1)), tmp_path)
    model = net.build()
    assert net.kernels(model)["QLinearConv"] == 3
    assert net.sqnr(model) > 25


@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (-1.0, 1.0), (0.5, 1.5)])
def test_a_clip_keeps_its_bounds_and_its_conv_stays_on_integers(tmp_path, low, high):
    body = "a = Conv(x, w0)  y = Clip(a, low, high)"
    net = Calibrated(conv_model(body, low=low, high=high), tmp_path)
    model = net.build()
    result = net.outputs(model)["y"]
    assert (result.min(), result.max()) == pytest.approx((low, high), abs=0.005)
    assert net.kernels(model)["QLinearConv"] == 1
    assert net.sqnr(model) > 25


def test_what_follows_the_last_conv_stays_in_float(tmp_path):
    net = Calibrated(conv_model("a = Conv(x, w0)  b = Sigmoid(a)  y = Mul(a, b)"), tmp_path)
    assert op_types(net.build()).count("QuantizeLinear") == 2


def test_a_node_that_is_held_in_float_does_not_join_the_run(tmp_path):
    body = "a = Conv(x, w0)  b = Sigmoid(a)  c = Mul(a, b)  y = Conv(c, w1)"
    net = Calibrated(conv_model(body), tmp_path)
    assert "QLinearMul" in net.kernels(net.build())
    assert "QLinearMul" not in net.kernels(net.build(float_nodes=["b"]))


def test_a_conv_that_is_an_output_keeps_its_name_and_its_negative_values(tmp_path):
    outputs = "float[1, 16, 8, 8] a, float[1, 16, 8, 8] y"
    net = Calibrated(conv_model("a = Conv(x, w0)  y = Relu(a)", outputs), tmp_path)
    model = net.build()
    assert [value.name for value in model.graph.outputs] == ["a", "y"]
    assert net.sqnr(model) > 25


def test_dead_channels_keep_their_biases(tmp_path):
    weights = normal(16, 16, 1, 1, scale=0.25)
    weights[:4], weights[4:8] = 0, 1e-9
    bias = np.linspace(-2, 2, 16)
    net = Calibrated(conv_model("y = Conv(x, w, b)", w=weights, b=bias), tmp_path)
    assert net.outputs(net.build())["y"][0, 0, :8, 0, 0] == pytest.approx(bias[:8], abs=0.03)


@pytest.mark.parametrize("sizes", [(12,), (4, 4, 4)])
def test_grouped_convs_of_any_rank(tmp_path, sizes):
    shape = ", ".join(map(str, sizes))
    model = parse_model(
        f"g (float[1, 8, {shape}] x) => (float[1, 6, {shape}] y)"
        '{ y = Conv<group = 2, auto_pad = "SAME_UPPER">(x, w) }',
        w=normal(6, 4, *[3] * len(sizes)),
    )
    net = Calibrated(model, tmp_path)
    assert net.sqnr(net.build(bias_correction=True, compensated_rounding=True)) > 27


def test_a_transposed_conv_stores_its_weights_in_int8(tmp_path):
    net = Calibrated(
        conv_model("y = ConvTranspose<group = 4>(x, w)", w=normal(16, 4, 1, 1)), tmp_path
    )
    model = net.build({"y": LayerPlan(precision=Form.WEIGHTS)})
    assert op_types(model) == ["Cast", "Mul", "ConvTranspose"]
    assert net.sqnr(model) > 30


def test_a_silent_branch_does_not_coarsen_the_scale_of_its_concat(tmp_path):
    body = """
        a = Conv(x, w0)  b = Relu(a)  c = Conv(x, w1, sunk)  d = Relu(c)
        e = Concat<axis = 1>(b, d)  y = Conv(e, wide)
    """
    model = conv_model(body, sunk=np.full(16, -100.0), wide=normal(16, 32, 1, 1))
    net = Calibrated(model, tmp_path)
    assert net.sqnr(net.build()) > 25


@pytest.mark.parametrize("transposed", [0, 1])
def test_weights_that_are_only_stored_in_int8_get_a_scale_for_each_output(tmp_path, transposed):
    weights = normal(8, 24) * np.geomspace(1e-3, 1, 24)
    model = parse_model(
        f"g (float[4, 8] x) => (float[4, 24] y) {{ y = Gemm<transB = {transposed}>(x, w) }}",
        w=weights.T if transposed else weights,
    )
    net = Calibrated(model, tmp_path)
    stored = net.build({"y": LayerPlan(precision=Form.WEIGHTS)})
    want, got = (net.outputs(each, optimize=False)["y"] for each in (model, stored))
    assert (np.abs(got - want).max(axis=(0, 1)) < 0.03 * np.abs(want).max(axis=(0, 1))).all()
