import numpy as np
import pytest

from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.eligibility import float_layers
from fusewright.optimizer.quantization.plan import DYNAMIC, WEIGHTS
from fusewright.optimizer.workload.drivers.batches import Batches
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

HIDDEN = 16


def recurrent(op, inputs="x, w, r, b", attributes="", steps=5, outputs="y, last"):
    ways, channels = 1 + ("bidirectional" in attributes), HIDDEN * {"LSTM": 4, "GRU": 3}.get(op, 1)
    shapes = {"y": f"{steps}, {ways}, 3, {HIDDEN}", "last": f"{ways}, 3, {HIDDEN}"}
    ports = ", ".join(f"float[{shape}] {name}" for name, shape in shapes.items() if name in outputs)
    return parse_model(
        f"g (float[{steps}, 3, 24] x, float[{ways}, 3, {HIDDEN}] h) => ({ports})"
        f"{{ {outputs} = {op}<hidden_size = {HIDDEN} {attributes}>({inputs}) }}",
        w=normal(ways, channels, 24, scale=0.2),
        r=normal(ways, channels, HIDDEN, scale=0.2),
        b=normal(ways, 2 * channels, scale=0.5),
        p=normal(ways, 3 * HIDDEN, scale=0.5),
        n=np.minimum([2, 0, 5], steps).astype(np.int32),
    )


def converted(model, tmp_path, form=DYNAMIC):
    net = Calibrated(model, tmp_path)
    (name,) = net.quantizer.layers
    return net, net.build({name.removesuffix(".node"): form})


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("inputs", ["x, w, r", "x, w, r, b, n, h, h, p"])
def test_an_lstm_runs_on_the_runtimes_integer_kernel(tmp_path, inputs, direction):
    net, model = converted(recurrent("LSTM", inputs, f', direction = "{direction}"'), tmp_path)
    assert net.kernels(model).keys() == {"DynamicQuantizeLSTM"}
    assert net.sqnr(model) > 28


@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize("inputs", ["x, w, r", 'x, w, r, b, "", h', "x, w, r, b, n, h"])
@pytest.mark.parametrize(
    "attributes",
    [
        ", linear_before_reset = 1",
        ', direction = "reverse", clip = 0.8',
        ', direction = "bidirectional", linear_before_reset = 1,'
        'activations = ["Sigmoid", "Relu", "Sigmoid", "Tanh"]',
    ],
)
def test_a_gru_is_spelled_out_with_integer_products(tmp_path, attributes, inputs, steps):
    net, model = converted(recurrent("GRU", inputs, attributes, steps), tmp_path)
    kernels = net.kernels(model)
    assert "GRU" not in kernels
    assert kernels["DynamicQuantizeMatMul"] + kernels["MatMulIntegerToFloat"] >= steps
    assert ("Scan" in kernels) == (steps > 1 or "n" in inputs)
    assert net.sqnr(model) > 28
    assert net.sqnr(lower(model).model) > 28


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
def test_a_layer_that_gives_only_its_last_state_can_be_built_alone(tmp_path, op):
    net, model = converted(recurrent(op, outputs='"", last'), tmp_path)
    plan = net.plan().with_layers(dict.fromkeys(net.quantizer.layers, DYNAMIC))
    alone = net.quantizer.build_layer(*net.quantizer.layers, plan)
    assert [value.name for value in alone.graph.outputs] == ["last"]
    assert net.sqnr(model) > 28


@pytest.mark.parametrize("op", ["LSTM", "GRU", "RNN"])
def test_stored_weights_are_float_again_once_the_model_is_loaded(tmp_path, op):
    net, model = converted(recurrent(op), tmp_path, WEIGHTS)
    assert op_types(model).count("Cast") == 2
    assert net.kernels(model).keys() == {op}
    assert 35 < net.sqnr(model) < 60


@pytest.mark.parametrize(
    ("op", "attributes"), [("RNN", ""), ("GRU", ', activations = ["Sigmoid", "Softsign"]')]
)
def test_a_layer_without_an_integer_form_gets_a_reason(tmp_path, op, attributes):
    quantizer = Calibrated(recurrent(op, attributes=attributes), tmp_path).quantizer
    (reason,) = float_layers(quantizer.layers, quantizer.statistics.tensors, ()).values()
    assert "no INT8 kernel" in reason


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
def test_a_dynamic_layer_is_judged_in_batches_since_they_share_its_scale(tmp_path, op):
    net, model = converted(recurrent(op), tmp_path)
    batches = Batches({"x": 1}, lacks_padding=False)
    assert batches.can_affect(model) and not batches.can_affect(net.original)
