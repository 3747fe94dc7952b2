from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.float16 import typed_copy
from fusewright.optimizer.quantization.masks import reached_by_large_constants
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.graphs import normal, parse_model
from tests.optimizer.targets.networks import IMAGES, TOKENS, residual, run_job, text_model

ROWS = {"x": normal(40, 1, 16)}


def delivered(folder):
    onnx.checker.check_model(folder / "out" / artifacts.MODEL, full_check=True)
    return ir.load(folder / "out" / artifacts.MODEL)


def in_half(model):
    halves = (n for n in model.graph if n.outputs[0].dtype == ir.DataType.FLOAT16)
    return [node.op_type for node in halves if node.op_type != "Cast"]


def half_job(folder, model, samples, *arguments, **options):
    """On a stand-in or a GPU, so that every tensor is really rounded."""
    return run_job(
        folder, model, samples, *arguments, precision="fp16", target="tensorrt", **options
    )


def test_one_run_of_float16_keeps_the_signature_and_replays(tmp_path):
    report = run_job(tmp_path, residual(), IMAGES, precision="fp16")
    model = delivered(tmp_path)
    assert [node.op_type for node in model.graph].count("Cast") == 2
    assert {v.dtype for v in (*model.graph.inputs, *model.graph.outputs)} == {ir.DataType.FLOAT}
    assert {v.dtype for v in model.graph.initializers.values()} == {ir.DataType.FLOAT16}
    assert 25 < report.summary.sqnr_db < 90 and report.verdict.startswith("The FP16 model")
    assert all(layer.precision == "fp16" and layer.sqnr_db > 30 for layer in report.layers)

    plan = tmp_path / "out" / artifacts.PLAN
    again = run_job(tmp_path, residual(), IMAGES, "again", plan)
    assert not any("INT8" in candidate.verdict for candidate in again.candidates)
    first, second = (tmp_path / name / artifacts.MODEL for name in ("out", "again"))
    assert first.read_bytes() == second.read_bytes()
    with pytest.raises(InvalidOptionsError, match="an FP16 model, but precision is 'int8'"):
        run_job(tmp_path, residual(), IMAGES, "refused", plan, precision="int8")


@pytest.mark.parametrize(
    ("scale", "reason"),
    [
        (2e4, "activations would overflow"),
        (1e6, "constants would overflow"),
        (1e-7, "would vanish"),
    ],
)
def test_a_layer_that_does_not_fit_stays_in_float32(tmp_path, scale, reason):
    model = parse_model(
        """g (float[N, 16] x) => (float[N, 16] y) {
            a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, odd)
            peak = ReduceL2<axes = [1]>(c)  d = Div(c, peak)  y = MatMul(d, w)
        }""",
        w=normal(16, 16, scale=0.3),
        odd=scale * np.clip(normal(16, 16), -3, 3),
    )
    report = half_job(tmp_path, model, ROWS)
    assert [layer.precision for layer in report.layers] == ["fp16", "fp32", "fp16"]
    assert reason in report.layers[1].reason
    assert "Div" not in in_half(delivered(tmp_path)) and report.summary.sqnr_db > 40


def test_masks_epsilons_and_what_follows_the_last_layer_stay_in_float32(tmp_path):
    mask = np.where(np.arange(16) < 12, 0, np.finfo(np.float32).min)
    model = parse_model(
        """g (float[N, 16] x) => (float[N, 16] y) {
            a = MatMul(x, w)  t = Tanh(a)  masked = Add(t, mask)  p = Softmax(masked)
            safe = Max(p, epsilon)  root = Sqrt(safe)  b = MatMul(root, w)  y = Exp(b)
        }""",
        w=normal(16, 16, scale=0.3),
        mask=mask,
        epsilon=1e-12,
    )
    report = half_job(tmp_path, model, ROWS)
    assert in_half(delivered(tmp_path)) == ["MatMul", "Tanh", "Sqrt", "MatMul"]
    assert report.summary.sqnr_db > 40


def test_a_recurrent_layer_is_halved(tmp_path):
    model = parse_model(
        'g (float[5, 1, 16] x) => (float[1, 1, 8] y) { "", y = GRU<hidden_size = 8>(x, w, r) }',
        w=normal(1, 24, 16, scale=0.2),
        r=normal(1, 24, 8, scale=0.2),
    )
    report = half_job(tmp_path, model, {"x": normal(20, 5, 1, 16)})
    assert {v.dtype for v in delivered(tmp_path).graph.initializers.values()} == {
        ir.DataType.FLOAT16
    }
    assert 40 < report.summary.sqnr_db < 90


def test_tables_are_halved_and_exclusions_hold(tmp_path):
    report = half_job(tmp_path, text_model(), TOKENS, exclude=["MatMul"])
    assert in_half(delivered(tmp_path)) == ["Gather"]
    assert {layer.reason for layer in report.layers} == {None, "excluded by the options"}


def test_a_layer_goes_back_to_float32_where_the_budget_demands_it(tmp_path):
    """The first layer's result rides on an offset that leaves it few digits."""
    model = parse_model(
        """g (float[N, 16] x) => (float[N, 16] y) {
            a = Gemm(x, w, offset)  r = Relu(a)  b = Sub(r, offset)  t = Tanh(b)  y = MatMul(t, w)
        }""",
        w=normal(16, 16, scale=0.3),
        offset=np.full(16, 2000.0),
    )
    report = half_job(tmp_path, model, ROWS, accuracy={"min_sqnr_db": 40})
    assert [layer.precision for layer in report.layers] == ["fp32", "fp16"]
    assert report.layers[0].sensitivity_db < 20 and report.gate.passed


def test_the_stand_in_rounds_and_overflows_as_float16_does(tmp_path):
    model = parse_model(
        """g (float[2] x) => (float[2] y) {
            h = Cast<to = 10>(x)  square = Mul(h, h)  root = Sqrt(square)  y = Cast<to = 1>(root)
        }"""
    )
    session = TARGETS["arm64"].stand_in.open(save_model(model, tmp_path / "model.onnx"))
    assert session.run({"x": np.float32([1000, 1.0001])})["y"].tolist() == [np.inf, 1]


def test_a_mask_that_calibration_never_saw_gives_no_nan(tmp_path):
    model = parse_model(
        """g (float[4, 16] x, float[4, 1] keep) => (float[4, 16] y) {
            s = MatMul(x, w)  t = Tanh(s)  hidden = Sub(one, keep)  mask = Mul(hidden, low)
            masked = Add(t, mask)  p = Softmax(masked)  y = MatMul(p, w)
        }""",
        w=normal(16, 16, scale=0.3),
        one=1.0,
        low=-1e9,
    )
    half_job(tmp_path, model, {"x": normal(30, 4, 16), "keep": np.ones((30, 4, 1), np.float32)})
    assert in_half(delivered(tmp_path)) == ["MatMul", "Tanh", "MatMul"]
    feed = {"x": normal(4, 16), "keep": np.float32([[1], [0], [1], [0]])}
    got = TARGETS["tensorrt"].stand_in.open(tmp_path / "out" / artifacts.MODEL).run(feed)
    np.testing.assert_allclose(
        got["y"], Session(tmp_path / "source.onnx").run(feed)["y"], atol=2e-3
    )


@pytest.mark.parametrize(
    ("mask", "reaches"),
    [
        ("m = Where(hide, low, x)", True),
        ("m = Where(hide, barely, x)", True),
        ("i = Cast<to = 7>(hide)  j = Mul(i, whole)  m = Cast<to = 1>(j)", True),
        ("n = Shape(x)  m = ConstantOfShape<value = float[1] {-1e30}>(n)", True),
        (
            """m = If(hide)<then_branch = a() => (float[1] u) { u = Mul(x, low) },
                            else_branch = b() => (float[1] v) { v = Neg(x) }>""",
            True,
        ),
        ("m = Max(x, low)", False),
        ("m = Div(x, low)", False),
        ("m = Slice(x, start, end)", False),
        ("c = Less(x, low)  m = Cast<to = 1>(c)", False),
    ],
)
def test_a_large_constant_reaches_as_far_as_the_softmax(mask, reaches):
    model = parse_model(
        f"""g (float[1] x, bool[1] hide) => (float[1] y) {{
            {mask}  s = Add(x, m)  p = Softmax(s)  y = Relu(p)
        }}""",
        low=-1e9,
        barely=-65504.0,
        whole=-(10**9),
        start=[0],
        end=[2**62],
    )
    reached = {node.outputs[0].name for node in reached_by_large_constants(typed_copy(model))}
    assert reached & {"s", "p", "y"} == ({"s", "p"} if reaches else set())


@pytest.mark.parametrize("target", ["cpu", "openvino"])
def test_the_summary_and_the_gate_count_the_rounding(tmp_path, target):
    """Near 200, float16 has steps of 1/8: noise of 1/768 a value, some 25 dB below the signal."""
    model = parse_model(
        """g (float[1, 16] x) => (float[1, 16] y) {
            a = Gemm(x, w, offset)  r = Relu(a)  b = Sub(r, offset)  t = Tanh(b)  y = MatMul(t, w)
        }""",
        w=normal(16, 16, scale=0.3),
        offset=np.full(16, 200.0),
    )
    run_job(tmp_path, model, ROWS, precision="fp16", target=target)
    plan, gate = tmp_path / "out" / artifacts.PLAN, {"min_sqnr_db": 40}
    report = run_job(tmp_path, model, ROWS, "again", plan, target=target, gate=gate)
    assert 20 < report.summary.sqnr_db < 32 and not report.gate.passed
    assert "every float16 result rounded" in report.summary.verified_on


def test_a_stand_in_runs_the_delivered_file_itself(tmp_path, monkeypatch):
    ran = set()

    class Recorded(ort.InferenceSession):
        def __init__(self, path, *arguments, **options):
            self.content = Path(path).read_bytes()
            super().__init__(path, *arguments, **options)

        def run(self, *arguments):
            ran.add(self.content)
            return super().run(*arguments)

    monkeypatch.setattr(ort, "InferenceSession", Recorded)
    monkeypatch.setitem(TARGETS, "arm64", replace(TARGETS["arm64"], find_runtime=lambda: None))
    report = run_job(tmp_path, text_model(), TOKENS, precision="fp16", target="arm64")
    assert (tmp_path / "out" / artifacts.MODEL).read_bytes() in ran
    assert "every float16 result rounded" in report.summary.verified_on
