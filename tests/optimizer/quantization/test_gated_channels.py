import numpy as np
import pytest

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.graph.extract import with_outputs
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.gated_channels import plan_channels
from fusewright.optimizer.quantization.plan import FLOAT, Plan
from fusewright.optimizer.quantization.rules import PORTABLE, Activations, Rules
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

GATES = ["b = HardSwish(a)", "s = Sigmoid(a)  b = Mul(a, s)"]


def block(folder, gate=GATES[0], spread=100, rules=PORTABLE):
    """The depthwise Conv undoes the spread of the channels, as a folded BatchNorm does."""
    sizes = np.geomspace(30 / spread, 30, 16).reshape(16, 1, 1, 1)
    model = parse_model(
        "g (float[1, 8, 16, 16] x) => (float[1, 16, 14, 14] y)"
        f"{{ a = Conv(x, w, bias)  {gate}  y = Conv<group = 16>(b, d) }}",
        w=sizes * np.sign(normal(16, 8, 1, 1)) / 8,
        bias=sizes.ravel() / 8,
        d=np.sign(normal(16, 1, 3, 3)) / sizes,
    )
    return Calibrated(model, folder, np.tanh, rules)


def plans(net, *args, **kwargs):
    """With one scale for each tensor, and with one for each channel, as read from plan.json."""
    plain = net.plan(*args, **kwargs).model_copy(update={"integer_gates": True})
    quantizer = net.quantizer
    channels = plan_channels(quantizer.layers, quantizer.statistics.tensors, plain, quantizer.rules)
    stored = plain.model_copy(update={"channels": channels}).model_dump_json()
    return plain, Plan.model_validate_json(stored)


@pytest.mark.parametrize("gate", GATES)
def test_small_channels_survive_and_the_run_stays_on_integers(tmp_path, gate):
    net = block(tmp_path, gate)
    plain, evened = map(net.quantizer.build, plans(net))
    assert net.sqnr(evened) > max(net.sqnr(plain) + 10, 28)
    in_float = {op: n for op, n in net.kernels(evened).items() if not op.startswith("QLinear")}
    assert in_float == {"QuantizeLinear": 1, "Transpose": 2, "DequantizeLinear": 1}


@pytest.mark.parametrize(
    "held", [{"forms": {"a": FLOAT}}, {"forms": {"y": FLOAT}}, {"float_nodes": "b"}]
)
def test_either_conv_gains_by_itself(tmp_path, held):
    net = block(tmp_path)
    plain, evened = map(net.quantizer.build, plans(net, **held))
    assert "HardSwish" in op_types(evened)
    assert net.sqnr(evened) > net.sqnr(plain) + 8


def test_the_first_convs_result_can_still_be_read_by_its_name(tmp_path):
    net = block(tmp_path)
    models = (net.model, net.quantizer.build(plans(net)[1]))
    want, got = (net.outputs(with_outputs(each, ["a"]))["a"] for each in models)
    assert np.square(got - want).sum() < 1e-3 * np.square(want).sum()


def test_signed_levels_give_the_same_answers(tmp_path):
    answers = []
    for rules in (PORTABLE, Rules(activations=Activations.INT8)):
        net = block(tmp_path, rules=rules)
        answers.append(net.outputs(net.quantizer.build(plans(net)[1]), optimize=False)["y"])
    np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize("gate", GATES)
def test_a_native_conv_does_it_all_in_its_epilogue(tmp_path, gate):
    net = block(tmp_path, gate)
    model = net.quantizer.build(plans(net)[1])
    lowered = lower(model).model
    assert op_types(lowered) == [
        "QuantizeToChannelsLast",
        "Int8Conv",
        "Int8ConvToFloat",
        "Transpose",
    ]
    assert net.sqnr(lowered) > net.sqnr(model)
    with_kernels = net.outputs(lowered, ops_library=library_path())["y"]
    np.testing.assert_array_equal(with_kernels, net.outputs(lowered, optimize=False)["y"])


def test_even_channels_are_spared_the_extra_op(tmp_path):
    assert not plans(block(tmp_path, spread=1))[1].channels


def test_a_plan_with_the_wrong_number_of_channels_is_refused(tmp_path):
    net = block(tmp_path)
    plan = plans(net)[1]
    plan.channels["a"].shares.pop()
    with pytest.raises(InvalidOptionsError, match="do not fit tensor 'a'"):
        net.quantizer.build(plan)
