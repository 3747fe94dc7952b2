"""One plan under each target's rules, and the checkers against each other's graphs."""

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.graph.query import constant_of
from fusewright.optimizer.quantization.plan import DYNAMIC
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated
from tests.optimizer.targets.networks import residual


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    cases = {
        name: Calibrated(residual(), tmp_path_factory.mktemp(name), rules=target.rules)
        for name, target in TARGETS.items()
    }
    return {name: (case, case.build()) for name, case in cases.items()}


def nodes(model, op_type):
    return [node for node in model.graph if node.op_type == op_type]


def problems(target, model):
    return " ".join(map(str, TARGETS[target].violations(model, origin=residual())))


@pytest.mark.parametrize(
    ("target", "dtype", "largest_weight"),
    [
        ("cpu", np.uint8, 64),
        ("x86-vnni", np.uint8, 127),
        ("arm64", np.int8, 127),
        ("openvino", np.uint8, 64),
        ("tensorrt", np.int8, 127),
    ],
)
def test_each_target_gets_its_types_and_stays_accurate(built, target, dtype, largest_weight):
    case, model = built[target]
    assert {constant_of(q.inputs[2]).dtype for q in nodes(model, "QuantizeLinear")} == {
        np.dtype(dtype)
    }
    weights = [constant_of(conv.inputs[1].producer().inputs[0]) for conv in nodes(model, "Conv")]
    assert {int(np.abs(each).max()) for each in weights} == {largest_weight}
    assert not problems(target, model)
    assert 12 < case.sqnr(model, TARGETS[target].stand_in) < 50


def test_tensorrt_gets_pairs_where_its_layers_fuse(built):
    _, model = built["tensorrt"]
    for add in nodes(model, "Add"):
        assert sorted(v.producer().op_type for v in add.inputs) == ["Conv", "DequantizeLinear"]
    assert {relu.inputs[0].producer().op_type for relu in nodes(model, "Relu")} == {"Conv", "Add"}
    for layer in (*nodes(model, "Conv"), *nodes(model, "Gemm")):
        assert constant_of(layer.inputs[2]).dtype == np.float32
    assert not any(constant_of(dq.inputs[2]).any() for dq in nodes(model, "DequantizeLinear"))
    (pool,) = nodes(model, "AveragePool")
    assert pool.inputs[0].producer().op_type == "DequantizeLinear"
    assert [reader.op_type for reader in pool.outputs[0].consumers()] == ["QuantizeLinear"]
    assert nodes(model, "GlobalAveragePool")[0].inputs[0].producer().op_type == "Conv"


@pytest.mark.parametrize(
    ("made_for", "checked_for", "problem"),
    [
        ("x86-vnni", "cpu", "beyond ±64"),
        ("tensorrt", "openvino", "beyond ±64"),
        ("cpu", "arm64", "another type than int8"),
        ("arm64", "x86-vnni", "another type than uint8"),
        ("openvino", "cpu", "not int32"),
        ("openvino", "tensorrt", "unsigned levels"),
        ("arm64", "tensorrt", "zero point other than 0"),
        ("arm64", "tensorrt", "int32 bias"),
        ("cpu", "openvino", "only after quantizing it"),
    ],
)
def test_a_checker_refuses_the_graph_of_another_target(built, made_for, checked_for, problem):
    assert problem in problems(checked_for, built[made_for][1])


def unquantize_skip(model):
    add = nodes(model, "Add")[0]
    add.replace_input_with(1, nodes(model, "MaxPool")[0].outputs[0])


def rescale_concat(model):
    dequantize = nodes(model, "Concat")[0].inputs[0].producer()
    dequantize.replace_input_with(1, nodes(model, "QuantizeLinear")[0].inputs[1])


def turn_weights(model):
    nodes(model, "Conv")[1].inputs[1].producer().attributes.add(ir.AttrInt64("axis", 1))


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (unquantize_skip, "skip connection that is not quantized"),
        (rescale_concat, "different scales"),
        (turn_weights, "not scaled by output channel"),
    ],
)
def test_the_tensorrt_checker_finds_what_would_break_a_fusion(built, damage, problem):
    model = built["tensorrt"][1].clone()
    damage(model)
    assert problem in problems("tensorrt", model)


def test_an_upload_keeps_its_own_conventions_but_not_what_cannot_load(built):
    _, model = built["x86-vnni"]
    assert not TARGETS["cpu"].violations(model, origin=model)
    assert TARGETS["tensorrt"].violations(model, origin=model)


@pytest.mark.parametrize("target", ["x86-vnni", "arm64"])
@pytest.mark.parametrize("layer", ["Conv", "static", "dynamic"])
def test_the_stand_in_does_not_saturate(tmp_path, target, layer):
    """Large inputs times weights of 127 overflow 16 bits in every pair of products."""
    graph = "g (float[4, 64] x) => (float[4, 8] y) { y = MatMul(x, w) }"
    weights = np.ones((64, 8))
    if layer == "Conv":
        graph = "g (float[1, 64, 2, 2] x) => (float[1, 8, 2, 2] y) { y = Conv(x, w) }"
        weights = weights.T.reshape(8, 64, 1, 1)
    model = parse_model(graph, w=weights)
    case = Calibrated(model, tmp_path, lambda a: 1 + (a > -0.5), TARGETS[target].rules)
    quantized = case.build({"y": DYNAMIC} if layer == "dynamic" else None)
    got, want = case.outputs(quantized, TARGETS[target].stand_in), case.outputs(model)
    if np.allclose(case.outputs(quantized)["y"], want["y"], rtol=0.05):
        pytest.skip("the default session does not saturate here, so this would show nothing")
    np.testing.assert_allclose(got["y"], want["y"], rtol=0.05)


def test_a_gated_activation_stays_in_its_layers_kernel(tmp_path):
    model = parse_model(
        """g (float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y) {
            a = Conv(x, w)  s = Sigmoid(a)  m = Mul(a, s)  y = Conv(m, w)
        }""",
        w=normal(8, 8, 1, 1, scale=0.3),
    )
    case = Calibrated(model, tmp_path, rules=TARGETS["tensorrt"].rules)
    quantized = case.build()
    assert [q.inputs[0].name for q in nodes(quantized, "QuantizeLinear")] == ["x", "m"]
    assert case.sqnr(quantized, TARGETS["tensorrt"].stand_in) > 20
