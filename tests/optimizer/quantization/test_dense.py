import numpy as np
import pytest

from fusewright.optimizer.quantization.plan import BLOCKS, DYNAMIC, INT4, STATIC, Form, LayerPlan
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

PER_TOKEN = LayerPlan(precision=Form.PER_TOKEN)
BALANCED = LayerPlan(precision=Form.DYNAMIC, balanced=True)
FORMS = [STATIC, DYNAMIC, PER_TOKEN, BALANCED, LayerPlan(precision=Form.PER_TOKEN, balanced=True)]
INTEGER_KERNELS = {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm"}


def projection(opset=17, w=None):
    return parse_model(
        "g (float[2, 16, 32] x) => (float[2, 16, 24] y) { a = MatMul(x, w)  y = Add(b, a) }",
        opset=opset,
        w=normal(32, 24) if w is None else w,
        b=normal(24, scale=5),
    )


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("form", FORMS)
def test_a_matmul_with_its_bias_runs_on_integers(tmp_path, form, opset):
    net = Calibrated(projection(opset), tmp_path, lambda x: x + 0.5)
    model = net.build({"a": form}, bias_correction=True)
    assert INTEGER_KERNELS & net.kernels(model).keys()
    assert net.sqnr(model) > 30


@pytest.mark.parametrize("form", FORMS)
def test_a_gemm_applies_alpha_beta_and_its_transposition_once(tmp_path, form):
    model = parse_model(
        "g (float[8, 32] x) => (float[8, 32] y)"
        "{ y = Gemm<alpha = 0.7, beta = 1.8, transB = 1>(x, w, c) }",
        w=normal(32, 32),
        c=normal(1, 32, scale=5),
    )
    net = Calibrated(model, tmp_path)
    quantized = net.build({"y": form})
    assert INTEGER_KERNELS & net.kernels(quantized).keys()
    assert net.sqnr(quantized) > 30


def test_layers_on_one_input_quantize_it_once(tmp_path):
    model = parse_model(
        "g (float[4, 32] x) => (float[4, 8] q, float[4, 8] k)"
        "{ q = MatMul(x, a)  k = MatMul(x, b) }",
        a=normal(32, 8),
        b=normal(32, 8, seed=1),
    )
    quantized = Calibrated(model, tmp_path).build({"q": DYNAMIC, "k": DYNAMIC})
    assert op_types(quantized).count("DynamicQuantizeLinear") == 1


def test_balancing_rescues_the_channels_beside_an_outlier(tmp_path):
    gains = np.r_[100, np.ones(31)]
    net = Calibrated(projection(w=normal(32, 24) / gains[:, None]), tmp_path, lambda x: x * gains)
    assert net.sqnr(net.build({"a": BALANCED})) > net.sqnr(net.build({"a": DYNAMIC})) + 12


def test_a_scale_per_token_rescues_the_rows_beside_an_outlier_and_survives_empty_ones(tmp_path):
    gains = np.r_[100, 0, np.ones(14)][:, None]
    net = Calibrated(projection(), tmp_path, lambda x: x * gains)
    want = net.outputs(net.original)["y"][:, :, 1:]
    errors = [net.outputs(net.build({"a": f}))["y"][:, :, 1:] - want for f in (PER_TOKEN, DYNAMIC)]
    assert errors[0].std() < errors[1].std() / 10


@pytest.mark.parametrize(("form", "least", "most"), [(BLOCKS, 38, 50), (INT4, 18, 26)])
def test_blockwise_weights_need_no_newer_opset(tmp_path, form, least, most):
    net = Calibrated(projection(opset=13), tmp_path)
    model = net.build({"a": form}, bias_correction=True, compensated_rounding=True)
    assert net.kernels(model).keys() == {"MatMulNBits"}
    assert least < net.sqnr(model) < most


def test_blockwise_sums_of_the_largest_levels_do_not_saturate(tmp_path):
    net = Calibrated(projection(w=np.ones((32, 24))), tmp_path, lambda x: 0 * x + x[..., :1])
    assert net.sqnr(net.build({"a": BLOCKS})) > 60
