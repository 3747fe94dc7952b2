import numpy as np
import onnx
import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.plan import (
    BALANCED,
    BLOCKS,
    DYNAMIC,
    FLOAT,
    INT4,
    STATIC,
    WEIGHTS,
)
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated, stored_bytes
from tests.optimizer.targets.networks import TOKENS, run_job


def tied_job(folder, **options):
    model = parse_model(
        """g (int64[1, 12] ids) => (float[1, 12, 200] y) {
            [rows] r = Gather(t, ids)  u = Tanh(r)  tt = Transpose(t)  [head] y = MatMul(u, tt)
        }""",
        t=normal(200, 64),
    )
    report = run_job(folder, model, TOKENS, accuracy={"min_sqnr_db": 8}, **options)
    onnx.checker.check_model(folder / "out" / artifacts.MODEL, full_check=True)
    return report


@pytest.mark.parametrize(
    ("exclude", "forms"),
    [([], ["fp16", "fp16"]), (["head"], ["fp16", "fp32"]), (["rows"], ["fp32", "fp16"])],
)
def test_a_tied_table_is_stored_once_in_float16(tmp_path, exclude, forms):
    report = tied_job(tmp_path, precision="fp16", exclude=exclude)
    assert [layer.precision for layer in report.layers] == forms
    assert 0.5 < report.summary.size_ratio < 0.53 and report.summary.sqnr_db > 50
    assert not any("no smaller" in warning for warning in report.warnings)


@pytest.mark.parametrize(("target", "shrinks"), [("arm64", True), ("tensorrt", False)])
def test_int4_shrinks_a_tied_table_or_says_that_it_did_not(tmp_path, target, shrinks):
    report = tied_job(tmp_path, precision="int4", target=target)
    assert report.summary.size_ratio < 0.5 if shrinks else report.summary.size_ratio > 1
    assert any("no smaller" in warning for warning in report.warnings) != shrinks


def tied(folder):
    model = parse_model(
        """g (int64[2, 12] ids, float[2, 12, 128] x) => (float[2, 12, 400] y, float[2, 12, 128] r) {
            r = Gather(t, ids)  s = Mul(x, gains)  u = Add(r, s)
            tt = Transpose(t)  y = MatMul(u, tt)
        }""",
        t=normal(400, 128),
        gains=np.r_[8, np.ones(127)],
    )
    return Calibrated(model, folder, lambda array: array * 3)


@pytest.mark.parametrize("form", [STATIC, DYNAMIC, BALANCED, BLOCKS, WEIGHTS])
def test_a_tied_table_reads_the_integers_of_its_matmul(tmp_path, form):
    net = tied(tmp_path)
    model = net.build({"r": WEIGHTS, "y": form}, compensated_rounding=True)
    assert stored_bytes(model) < 1.15 * 400 * 128
    assert "Transpose" not in net.kernels(model)
    assert 25 < net.sqnr(model) < 60
    assert net.sqnr(lower(model).model) > 25


def test_a_table_whose_matmul_stays_in_float_gets_no_second_copy(tmp_path):
    net = tied(tmp_path)
    plan = net.quantizer.settled(net.plan({"r": WEIGHTS, "y": FLOAT}))
    assert not plan.quantized
    assert stored_bytes(net.quantizer.build(plan)) < 1.01 * 4 * 400 * 128


@pytest.mark.parametrize("form", [STATIC, BALANCED])
@pytest.mark.parametrize("target", ["cpu", "arm64"])
def test_layers_that_repeat_one_weight_are_rounded_together(tmp_path, form, target):
    model = parse_model(
        """g (float[32, 64] x) => (float[32, 64] y) {
            a = MatMul(x, w)  b = Relu(a)  y = Gemm<transB = 1>(b, turned, c)
        }""",
        w=normal(64, 64),
        turned=normal(64, 64).T.copy(),
        c=normal(64, scale=30),
    )
    net = Calibrated(model, tmp_path, rules=TARGETS[target].rules)
    quantized = net.build({"a": form, "y": form}, bias_correction=True, compensated_rounding=True)
    assert stored_bytes(quantized) < 1.8 * 64 * 64
    assert net.sqnr(quantized, TARGETS[target].stand_in) > 27


@pytest.mark.parametrize(("form", "most"), [(INT4, 0.8), (WEIGHTS, 1.4)])
def test_int4_stores_a_repeated_weight_once(tmp_path, form, most):
    graph = "g (float[8, 64] x) => (float[8, 64] y) { a = MatMul(x, w)  y = MatMul(a, w) }"
    net = Calibrated(parse_model(graph, opset=21, w=normal(64, 64)), tmp_path)
    plan = net.plan({"a": form, "y": form}).model_copy(update={"format": "int4"})
    model = net.quantizer.build(plan)
    assert stored_bytes(model) < most * 64 * 64
    assert net.sqnr(model) > 15


def test_a_product_that_int4_ties_to_a_table_is_not_dequantized_on_every_call(tmp_path):
    model = parse_model(
        """g (int64[1, 4] ids) => (float[1, 4, 1100] y) {
            r = Gather(t, ids)  u = Tanh(r)  tt = Transpose(t)  y = MatMul(u, tt)
        }""",
        opset=21,
        t=normal(1100, 64),
    )
    net = Calibrated(model, tmp_path, lambda array: array * 3)
    built = net.quantizer.build(
        net.plan({"r": WEIGHTS, "y": WEIGHTS}).model_copy(update={"format": "int4"})
    )
    assert stored_bytes(built) < 1.2 * 1100 * 64
    assert "MatMulNBits" in net.kernels(built) and "DequantizeLinear" not in net.kernels(built)
