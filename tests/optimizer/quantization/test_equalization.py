import numpy as np
import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

GAINS = np.geomspace(1, 50, 16).reshape(16, 1, 1, 1)


def uneven(body, outputs="float[1, 16, 8, 8] y"):
    """The first Conv's channels differ 50-fold, and the depthwise Conv undoes that."""
    return parse_model(
        f"g (float[1, 16, 8, 8] x) => ({outputs}) {{ a = Conv(x, loud, bias)  {body} }}",
        loud=normal(16, 16, 1, 1) * GAINS,
        bias=normal(16),
        quiet=1 / GAINS,
    )


def test_it_rescues_the_quiet_channels_of_a_depthwise_network(tmp_path):
    net = Calibrated(uneven("b = Relu(a)  y = Conv<group = 16>(b, quiet)"), tmp_path)
    assert net.sqnr(net.build(equalization=0.5)) > net.sqnr(net.build()) + 8


def test_a_residual_stream_shares_its_factors_and_the_outputs_stay(tmp_path):
    body = """
        b = LeakyRelu(a)  c = Conv<group = 16>(b, quiet)  d = Conv(c, loud)  e = Add(d, b)
        f = MaxPool<kernel_shape = [1, 1]>(e)  y = Conv<group = 16>(f, quiet)
    """
    net = Calibrated(uneven(body), tmp_path)
    equalized = net.quantizer.float_model(1.0)
    assert equalized.factors.outputs["a.node"] is equalized.factors.outputs["d.node"]
    assert net.sqnr(equalized.model) > 110


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("b = Sigmoid(a)", ""),
        ("b = Add(a, x)", ""),
        ("b = Add(a, bias2)", ""),
        ("b = Relu(a)", ", float[1, 16, 8, 8] b"),
    ],
)
def test_it_leaves_a_tensor_whose_values_something_else_depends_on(tmp_path, body, outputs):
    text = f"bias2 = Constant<value = float {{2}}>()  {body}  y = Conv<group = 16>(b, quiet)"
    net = Calibrated(uneven(text, f"float[1, 16, 8, 8] y{outputs}"), tmp_path)
    assert not net.quantizer.float_model(1.0).factors.outputs
