"""Each check must be able to fail, and what fails must not be shipped."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.native import catalogue, ops, verify
from fusewright.optimizer.native.bench import FUSED, SUMS, UNFUSED, bench_of
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from tests.graphs import normal, parse_model, run_model
from tests.optimizer.native.models import Int8, qdq_model, run_kernels, small_resnet

QUANTIZE_NODE = "input_levels_and_transpose"


def break_kernel(monkeypatch, layer, part, **attributes):
    """Make one part of a layer's bench compute something else, as a faulty kernel would."""

    def faulty_bench(node, model):
        bench = bench_of(node, model)
        if node.name == layer:
            for attribute in ir.convenience.convert_attributes(attributes):
                bench.graph.node(part).attributes[attribute.name] = attribute
        return bench

    monkeypatch.setattr(verify, "bench_of", faulty_bench)


def test_every_kernel_is_checked_and_timed(instruction_set, tmp_path):
    model, feed = small_resnet()
    build = build_native(model, [feed, {"x": normal(1, 3, 9, 9)}], tmp_path, threads=2)

    verification = build.verification
    assert verification.samples == 2
    assert verification.library.instruction_set == instruction_set
    checks = {check.name: check for check in verification.layers}
    assert list(checks) == [node.name for node in ops.native_nodes(build.model)]
    assert all(c.passed and c.kernel_ran and c.max_error_steps == 0 for c in checks.values())
    block = checks["shortcut"]
    assert (block.op, block.sums_exact) == ("Conv+Add+Relu", True)
    assert block.fused_ms > 0
    assert block.unfused_ms > 0
    assert (checks["pool"].sums_exact, checks["pool"].unfused_ms) == (None, None)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("layer", "part", "fault", "problem"),
    [
        ("branch", SUMS, {"input_zero_point": 1}, "integer sums differ"),
        ("branch", FUSED, {"output_zero_point": 130}, "2 steps from the op's definition"),
        ("branch", UNFUSED, {"output_zero_point": 129}, "the same steps run one by one"),
        ("branch", FUSED, {"strides": [2, 2]}, "from the op's definition"),
        ("branch", FUSED, {"abi": 99}, "its kernel refused it"),
        ("y", FUSED, {"input_zero_point": 1}, "from the op's definition"),
        ("pool", FUSED, {"pads": [0, 0, 2, 2]}, "from the op's definition"),
        (QUANTIZE_NODE, FUSED, {"scale": 0.04}, "from the op's definition"),
    ],
)
def test_a_faulty_kernel_is_left_out(layer, part, fault, problem, monkeypatch, tmp_path):
    break_kernel(monkeypatch, layer, part, **fault)
    model, feed = small_resnet()
    build = build_native(model, [feed], tmp_path, threads=1)

    [failure] = [check for check in build.verification.layers if not check.passed]
    assert failure.name == layer
    assert problem in failure.problem
    shipped = [node.name for node in ops.native_nodes(build.model)]
    assert layer not in shipped
    assert "stem" in shipped
    if layer != QUANTIZE_NODE:
        [declined] = build.verification.declined
        assert (declined.node, failure.problem in declined.reason) == (layer, True)
    expected = run_model(model, feed, tmp_path, optimize=False)["y"]
    np.testing.assert_allclose(run_kernels(build.model, feed, tmp_path)["y"], expected, atol=0.05)


def test_a_silent_fallback_on_the_definition_is_caught(monkeypatch, tmp_path):
    model, feed = small_resnet()
    lowered = lower(model).model
    pool = lowered.graph.node("pool")
    pool_bench = bench_of(pool, lowered)
    monkeypatch.setattr(
        verify,
        "bench_of",
        lambda node, model: pool_bench if node is pool else bench_of(node, model),
    )
    definition = lowered.functions.pop(pool.op_identifier())
    unknown = replace(catalogue.op_named(pool.op_type), name="UnknownToTheLibrary")
    monkeypatch.setattr(catalogue, "OPS", [*catalogue.OPS, unknown])
    pool.op_type = definition.name = unknown.name
    lowered.functions[definition.identifier()] = definition

    checks = verify.Verifier(library_path(), [feed], tmp_path, threads=1).check(lowered)

    [failure] = [check for check in checks if not check.passed]
    assert (failure.name, failure.kernel_ran, failure.max_error_steps) == ("pool", False, 0)


def test_nothing_is_shipped_that_could_not_be_run(tmp_path):
    model, _ = small_resnet()
    build = build_native(model, [{"x": normal(1, 4, 9, 9)}], tmp_path, threads=1)
    assert build.model is None
    assert not any(check.passed for check in build.verification.layers)
    assert len(build.verification.declined) == 4


def test_a_float_model_has_no_native_build(tmp_path):
    model = parse_model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    build = build_native(model, [{"x": normal(2)}], tmp_path, threads=1)
    assert (build.model, build.verification.layers) == (None, [])


def test_a_bias_stored_as_uint8_is_verified_as_an_operand(tmp_path):
    """As ONNX Runtime's own quantizer writes a MatMul and its Add."""
    model = qdq_model(
        """g (float[N,S,12] x) => (float[N,S,7] y) {
            input = QDQ[0.03, 128](x) m = MatMul(input, w) p = QDQ[0.04, 128](m)
            b = DequantizeLinear(bias, p_scale, p_zero) s = Add(b, p) y = QDQ[0.05, 128](s) }""",
        w=Int8((12, 7), axis=1),
        bias=np.arange(100, 170, 10, dtype=np.uint8),
    )
    feed = {"x": normal(2, 3, 12)}
    build = build_native(model, [feed], tmp_path, threads=1)
    assert [(c.op, c.passed) for c in build.verification.layers] == [("MatMul+Add", True)]
    expected = run_model(model, feed, tmp_path, optimize=False)["y"]
    np.testing.assert_allclose(run_kernels(build.model, feed, tmp_path)["y"], expected, atol=0.051)
