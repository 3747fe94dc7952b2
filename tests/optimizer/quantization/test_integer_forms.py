import numpy as np
import pytest

from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.plan import FLOAT
from fusewright.optimizer.quantization.rules import Activations, Rules
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.native.lowering import fused
from tests.optimizer.quantization.calibrated import Calibrated

EXCITATION = """
    m = ReduceMean<axes = [2, 3]>(a)  r = Conv(m, w2)  s = Relu(r)  t = Conv(s, w3)
    gate = HardSigmoid<alpha = 0.16666667>(t)  b = Mul(a, gate)
"""


def between_convs(body, folder, **options):
    weights = {f"w{i}": normal(16, 16, 1, 1, seed=i, scale=0.5) for i in range(4)}
    graph = f"a = Conv(x, w0)  {body}  y = Conv(b, w1)"
    constants = weights | {"three": 3.0, "less": [-0.5], "low": 0.0, "last": [2, 3]}
    model = parse_model(
        f"g (float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y) {{ {graph} }}",
        **{name: array for name, array in constants.items() if name in graph},
    )
    return Calibrated(model, folder, **options)


def with_gates(net, forms=None):
    return net.quantizer.build(net.plan(forms).model_copy(update={"integer_gates": True}))


@pytest.mark.parametrize(
    "body",
    [
        "b = HardSwish(a)",
        "b = HardSigmoid(a)",
        "b = HardSigmoid<alpha = 0.5, beta = -0.25>(a)",
        "b = HardSigmoid<alpha = 0.5, beta = 0.0>(a)",
        "b = Div(a, three)",
        "c = Sub(a, three)  b = Mul(c, less)",
        EXCITATION,
    ],
)
def test_the_run_stays_on_integers_and_in_one_layout(tmp_path, body):
    net = between_convs(body, tmp_path)
    model = with_gates(net)
    kernels = net.kernels(model)
    in_float = {name: count for name, count in kernels.items() if not name.startswith("QLinear")}
    assert in_float == {"QuantizeLinear": 1, "Transpose": 2, "DequantizeLinear": 1}
    assert net.sqnr(model) > 26


def test_signed_levels_have_the_same_forms(tmp_path):
    body = "c = HardSwish(a)  d = HardSigmoid(c)  b = Sub(d, three)"
    net = between_convs(body, tmp_path, rules=Rules(activations=Activations.INT8))
    model = with_gates(net)
    assert not {"HardSwish", "HardSigmoid", "Sub"} & set(op_types(model))
    want, got = (net.outputs(each, optimize=False)["y"] for each in (net.model, model))
    assert np.abs(got - want).max() < 0.02 * np.abs(want).max()


@pytest.mark.parametrize(
    "body",
    [
        EXCITATION,
        """m = ReduceMean<axes = [-1, -2], keepdims = 0>(a)  n = Unsqueeze(m, last)
        r = Conv(n, w2)  s = Relu(r)  t = Conv(s, w3)
        u = Clip(t, low, three)  gate = Div(u, three)  b = Mul(gate, a)""",
    ],
)
def test_the_image_stays_on_integers_while_its_gates_are_in_float(tmp_path, body):
    net = between_convs(body, tmp_path)
    model = with_gates(net, {"r": FLOAT, "t": FLOAT})
    kernels = net.kernels(model)
    assert (kernels["QLinearGlobalAveragePool"], kernels["QLinearMul"]) == (1, 1)
    assert kernels["QLinearConv"] == 2
    net.feeds[16:] = net.feeds[:8]  # So few means give a range that would clip unseen ones.
    assert net.sqnr(model) > 26


def test_a_hard_sigmoid_whose_range_does_not_clip_keeps_its_own_clip(tmp_path):
    body = """c = HardSigmoid(a)  d = Concat<axis = 2>(c, a)
        b = MaxPool<kernel_shape = [2, 1], strides = [2, 1]>(d)"""
    net = between_convs(body, tmp_path)
    model = with_gates(net)
    assert "HardSigmoid" in op_types(model)
    assert net.sqnr(model) > 26


def test_a_plan_from_before_these_forms_needs_no_range_for_them(tmp_path):
    net = between_convs("c = HardSwish(a)  b = Div(c, three)", tmp_path)
    plan = net.plan()
    stored = plan.model_copy(update={"tensors": {name: plan.tensors[name] for name in "xaby"}})
    assert not net.quantizer.missing_ranges(stored)
    assert {"HardSwish", "Div"} <= set(op_types(net.quantizer.build(stored)))


def test_a_native_layer_takes_the_integer_form_of_hard_swish_into_its_epilogue(tmp_path):
    net = between_convs("b = HardSwish(a)", tmp_path)
    lowering = lower(with_gates(net))
    assert fused(lowering)["a.node"] == "Conv+Add+Mul"
    assert net.sqnr(lowering.model) > 28


@pytest.mark.parametrize("ending", ["b = Identity(a)", "b = Relu(a)", "b = Clip(a, low, high)"])
@pytest.mark.parametrize("sizes", [(12,), (6, 5)])
def test_a_transposed_conv_runs_on_integers(tmp_path, sizes, ending):
    rank, shape = len(sizes), ", ".join(map(str, sizes))
    model = parse_model(
        f"g (float[1, 8, {shape}] x) => (float[1, 4, {', '.join('?' * rank)}] y) {{"
        f"a = ConvTranspose<strides = {[2] * rank}, pads = {[1] * 2 * rank}>(x, w, bias)"
        f"{ending}  y = Conv(b, v) }}",
        w=normal(8, 6, *[4] * rank, scale=0.2),
        v=normal(4, 6, *[1] * rank),
        bias=normal(6),
        low=-1.0,
        high=1.0,
    )
    net = Calibrated(model, tmp_path)
    quantized = net.build(bias_correction=True, compensated_rounding=True)
    assert net.kernels(quantized)["QLinearConv"] == 2
    assert net.sqnr(quantized) > 23
    assert "ConvTranspose" in op_types(net.build({"a": FLOAT}))
