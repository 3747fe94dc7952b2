import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.calibration.moments import Moments
from fusewright.optimizer.calibration.statistics import Statistics
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.query import attribute
from fusewright.optimizer.quantization.plan import INT4, WEIGHTS, Plan, Recovery
from fusewright.optimizer.quantization.quantizer import Quantizer
from fusewright.optimizer.quantization.rounding import (
    four_bits,
    round_to_nearest,
    round_with_compensation,
)
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.graphs import normal, parse_model, run_model
from tests.optimizer.targets.networks import IMAGES, TOKENS, residual, run_job, text_model


def restored(rounded, block):
    return (rounded.levels * np.repeat(rounded.scales, block, axis=1))[0]


def test_each_block_has_its_own_scale_and_all_16_levels():
    matrix = normal(1, 64, 24)
    matrix[:, 32:] *= 1000
    rounded = round_to_nearest(matrix, four_bits(64, (32, 16)))
    assert (rounded.levels.min(), rounded.levels.max()) == (-8, 7)
    error = restored(rounded, 32) - matrix[0]
    assert error[:32].std() < 0.11 and error[32:].std() < 110


@pytest.mark.parametrize("depth", [32, 64], ids=["one block", "two"])
def test_signed_scales_lower_the_error_with_and_without_compensation(depth):
    matrix = normal(1, depth, 400)
    moments = Moments(np.zeros((1, depth)), np.eye(depth, dtype=np.float32)[None], 1000)
    plain = round_to_nearest(matrix, four_bits(depth, (32,)))
    width = four_bits(depth, (32,), signed=True)
    for signed in round_to_nearest(matrix, width), round_with_compensation(matrix, moments, width):
        before, after = ((restored(x, 32) - matrix[0]).var() for x in (plain, signed))
        assert after < 0.93 * before


def test_compact_scales_take_two_bytes_and_the_runtime_still_fuses_them(tmp_path):
    weights, rows = normal(64, 48), normal(3, 64)
    model = parse_model(
        "g (float[N, 64] x) => (float[N, 48] y) { [a] y = MatMul(x, w) }", opset=21, w=weights
    )
    plan = Plan(
        format="int4", recovery=Recovery(), layers={"a": INT4}, tensors={}, compact_blocks=True
    )
    built = Quantizer(model, Statistics({}, {}, 0), list, tmp_path).build(plan)
    stored = {v.dtype for v in built.graph.initializers.values()}
    assert stored == {ir.DataType.INT4, ir.DataType.BFLOAT16}

    session = Session(save_model(built, tmp_path / "model.onnx"), profile_in=tmp_path)
    want = rows @ restored(round_to_nearest(weights[None], four_bits(64, (32,), signed=True)), 32)
    np.testing.assert_allclose(session.run({"x": rows})["y"], want, atol=0.2)
    assert [call.op_type for call in session.kernel_calls()] == ["MatMulNBits"]


def test_compensation_works_across_blocks_of_unlike_scale():
    rows = normal(2000, 6) @ normal(6, 64) + normal(2000, 64, scale=0.1)
    moments = Moments(rows.mean(axis=0)[None], np.cov(rows.T).astype(np.float32)[None], len(rows))
    matrix, width = normal(1, 64, 24), four_bits(64, (16,))
    matrix[:, :16] *= 4
    nearest, compensated = (
        (rows @ (restored(rounded, 16) - matrix[0])).var()
        for rounded in (
            round_to_nearest(matrix, width),
            round_with_compensation(matrix, moments, width),
        )
    )
    assert compensated < nearest / 3


@pytest.mark.parametrize(
    ("form", "width", "block"), [(INT4, 64, 32), (INT4, 10, 10), (WEIGHTS, 9, 9)]
)
@pytest.mark.parametrize(
    "ids", [[[3, -1, 0], [3, 7, 19]], 5, [[]]], ids=["matrix", "scalar", "empty"]
)
def test_a_table_gives_exactly_its_rounded_rows(tmp_path, form, width, block, ids):
    table, ids = normal(20, width), np.array(ids, np.int64)
    model = parse_model(
        """g (int64[] ids) => (float[] y) {
            [a] r = Gather(t, ids)  [b] s = Gather(t, ids)  y = Max(r, s)
        }""",
        opset=21,
        t=table,
    )
    quantizer = Quantizer(model, Statistics({}, {}, 0), list, tmp_path)
    plan = Plan(format="int4", recovery=Recovery(), layers={"a": form, "b": form}, tensors={})
    built = quantizer.build(plan)
    levels = four_bits(width, (32,)) if form == INT4 else TARGETS["arm64"].rules.weights
    want = restored(round_to_nearest(table.T[None], levels), block).T[ids]
    np.testing.assert_array_equal(run_model(built, {"ids": ids}, tmp_path)["y"], want, strict=True)
    stored = [v.const_value for v in built.graph.initializers.values() if v.dtype.itemsize == 1]
    assert [tensor.nbytes for tensor in stored] == [table.size // (2 if form == INT4 else 1)]


def test_sensitive_layers_stay_at_8_bits_and_the_plan_replays(tmp_path):
    report = run_job(tmp_path, text_model(), TOKENS, precision="int4", accuracy={"min_sqnr_db": 8})
    forms = [layer.precision for layer in report.layers]
    assert (forms[0], forms[1], forms[3]) == ("int4", "int8-weights", "int4")
    assert report.layers[1].sensitivity_db < report.layers[3].sensitivity_db
    assert report.summary.size_ratio < 0.25 and report.gate.passed
    path, plan = tmp_path / "out" / artifacts.MODEL, tmp_path / "out" / artifacts.PLAN
    onnx.checker.check_model(path, full_check=True)
    assert json.loads(plan.read_text())["portable"]["recovery"]["compensated_rounding"]
    run_job(tmp_path, text_model(), TOKENS, "again", plan)
    assert (tmp_path / "again" / artifacts.MODEL).read_bytes() == path.read_bytes()


def test_a_tighter_budget_moves_more_to_8_bits(tmp_path):
    report = run_job(tmp_path, text_model(), TOKENS, precision="int4", accuracy={"min_sqnr_db": 24})
    assert report.layers[0].precision == "int8-weights" and report.gate.passed
    assert "int4" in [layer.precision for layer in report.layers]


def test_a_budget_out_of_reach_fails_the_gate(tmp_path):
    options = {"precision": "int4", "target": "tensorrt", "accuracy": {"min_sqnr_db": 70}}
    report = run_job(tmp_path, text_model(), TOKENS, **options)
    assert report.summary.outcome == "quantized" and not report.gate.passed


@pytest.mark.parametrize(("target", "block"), [("tensorrt", 64), ("openvino", 32), ("arm64", 32)])
def test_each_target_gets_blocks_that_it_takes(tmp_path, target, block):
    options = {"precision": "int4", "target": target, "accuracy": {"min_sqnr_db": 8}}
    report = run_job(tmp_path, text_model(128), TOKENS, **options)
    model = ir.load(tmp_path / "out" / artifacts.MODEL)
    assert {attribute(node, "block_size") for node in model.graph} == {None, block}
    assert (report.layers[0].precision == "fp32") == (target == "tensorrt")
    assert report.gate.passed


def test_a_large_float_table_does_not_send_the_other_layers_to_8_bits(tmp_path):
    model = parse_model(
        """g (int64[N, T] ids) => (float[N, T, 64] y) {
            rows = Gather(table, ids)  a = MatMul(rows, u)  s = Tanh(a)  b = MatMul(s, v)
            t = Tanh(b)  y = MatMul(t, w)
        }""",
        table=normal(4000, 64),
        **{name: normal(64, 64, seed=seed, scale=0.1) for seed, name in enumerate("uvw")},
    )
    options = {"precision": "int4", "target": "tensorrt", "accuracy": {"min_sqnr_db": 8}}
    report = run_job(tmp_path, model, TOKENS, **options)
    assert [layer.precision for layer in report.layers] == ["fp32", "int4", "int4", "int4"]


def test_convs_are_stored_at_8_bits(tmp_path):
    options = {"precision": "int4", "target": "arm64", "accuracy": {"min_sqnr_db": 5}}
    report = run_job(tmp_path, residual(), IMAGES, **options)
    assert [layer.precision for layer in report.layers] == ["int8-weights"] * 6 + ["int4"]
    # With biases, the classifier has 170 of the 2,874 weights.
    assert any(each.startswith("Only 5.9% of the weights are in INT4") for each in report.warnings)
    assert report.gate.passed


def test_tensorrt_gets_int4_only_in_blocks(tmp_path):
    model = parse_model(
        """g (float[1, 96] x) => (float[1, 256] y) {
            a = MatMul(x, v)  t = Tanh(a)  y = MatMul(t, w)
        }""",
        v=normal(96, 64, scale=0.1),
        w=normal(64, 256),
    )
    options = {"precision": "int4", "target": "tensorrt", "accuracy": {"min_sqnr_db": 8}}
    report = run_job(tmp_path, model, {"x": normal(30, 1, 96)}, **options)
    assert [layer.precision for layer in report.layers] == ["int8-weights", "int4"]
    assert report.summary.sqnr_db > 15
    written = ir.load(tmp_path / "out" / artifacts.MODEL)
    (blocked,) = [node for node in written.graph if attribute(node, "block_size") == 64]
    del blocked.attributes["block_size"]
    (violation,) = TARGETS["tensorrt"].violations(written, origin=model)
    assert "not in blocks of 64" in violation.problem
