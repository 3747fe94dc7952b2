"""A job's check of the kernel, through the product's own Gpu on a CuPy that is the emulator."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.job import take_in
from fusewright.optimizer.options import parse_options
from fusewright.optimizer.process.progress import Tracker
from fusewright.optimizer.reporting.render.page import render_html
from fusewright.optimizer.selection import cuda_check
from tests.graphs import normal, parse_model
from tests.optimizer import exports
from tests.optimizer.native.models import Int8, qdq_model
from tests.optimizer.reports import make_report

pytestmark = pytest.mark.emulated_gpu

HERE = Path(__file__).parent


def symmetric_model():
    return qdq_model(
        """g (float[N,16,5,5] x) => (float[N,16,5,5] y, float[N,1,16,5,5] z) {
            input = QDQ[0.03, 0](x)
            first = Conv<pads=[1,1,1,1]>(input, w) a = Relu(first) b = QDQ[0.02, 0](a)
            second = Conv(b, v) c = Add(second, input) d = Relu(c) y = QDQ[0.04, 0](d)
            e = Unsqueeze(x, one) f = QDQ[0.03, 0](e) z = Conv(f, u)
        }""",
        levels=np.int8,
        w=Int8((16, 16, 3, 3), peak=127),
        v=Int8((16, 16, 1, 1), peak=127),
        u=Int8((1, 1, 1, 1, 1)),
        one=np.array([1]),
    )


@pytest.fixture
def fake_cupy(build, monkeypatch):
    monkeypatch.syspath_prepend(HERE / "fake_cupy")
    monkeypatch.setenv("PYTHONPATH", f"{HERE / 'fake_cupy'}:{HERE.parents[2]}")
    monkeypatch.setenv("FAKE_GPU_BUILD", str(build.folder))


@pytest.fixture
def check(tmp_path):
    """As if the upload had been delivered as it is."""

    def check(model=None, prepare=lambda job: None, **options):
        path = save_model(model or symmetric_model(), tmp_path / "model.fused.onnx")
        np.savez(samples := tmp_path / "samples.npz", x=normal(16, 16, 5, 5))
        options = parse_options({"target": "tensorrt", **options})
        job = take_in(path, [samples, None], options, tmp_path, Tracker())
        delivered = SimpleNamespace(path=path, candidate=SimpleNamespace(model=None))
        prepare(job)
        delivery = SimpleNamespace(models={"model.onnx": delivered})
        return cuda_check.check_cuda_kernel(job, [(job, delivery)])

    return check


def page_of(verification):
    page = render_html(make_report(cuda_verification=verification))
    return " ".join(page.partition('<section id="cuda">')[2].partition("</section>")[0].split())


def test_each_int8_layer_is_verified_and_timed_or_has_a_reason(fake_cupy, check):
    found = check()

    assert (found.not_run, found.device) == (None, "emulator on the CPU (sm_90)")
    assert [(x.name, x.op, x.output_shape, x.passed) for x in found.layers] == [
        ("first", "Conv+Relu", [1, 5, 5, 16], True),
        ("second", "Conv+Add+Relu", [1, 5, 5, 16], True),
    ]
    # The fake's clock counts launches.
    times = [(x.fused_ms, x.unfused_ms) for x in found.layers]
    assert times == [pytest.approx((0.005, 0.01)), pytest.approx((0.005, 0.015))]
    assert [x.node for x in found.unchecked] == ["z"]
    page = page_of(found)
    assert "2 of 2 INT8 layers passed" in page and "a gain of 2.50x" in page
    assert "1 INT8 layer not checked" in page and "15.0 µs" in page


def test_a_wrong_kernel_fails_its_layer_and_is_not_timed(fake_cupy, check, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_FAULT", "wrong padding")

    found = check()

    first, second = found.layers
    assert (first.passed, first.sums_exact, first.fused_ms) == (False, False, None)
    assert second.passed and "its integer sums differ" in page_of(found)


@pytest.mark.parametrize(
    ("fault", "problem"),
    [("illegal address", "cudaErrorIllegalAddress"), ("crash", "ended with the status 3")],
)
def test_a_fault_on_the_gpu_only_ends_the_check(fake_cupy, check, monkeypatch, fault, problem):
    monkeypatch.setenv("FAKE_GPU_FAULT", fault)

    found = check()

    [first] = found.layers
    assert not first.passed and problem in first.problem
    assert {x.node: x.reason for x in found.unchecked}["second"].startswith("an earlier layer's")


def test_a_kernel_that_hangs_is_stopped_when_the_job_is_late(fake_cupy, check, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_FAULT", "hang")
    layer_of = cuda_check.nodes.layer_of

    def late_from_the_first_layer(job):
        late = lambda node: job.clock.keep_back(1e9) or layer_of(node)  # noqa: E731
        monkeypatch.setattr(job.clock, "_deadline", 0.5e9)
        monkeypatch.setattr(cuda_check.nodes, "layer_of", late)

    found = check(prepare=late_from_the_first_layer)

    assert found.not_run == cuda_check.NO_TIME
    assert [x.node for x in found.unchecked if x.reason == found.not_run] == ["first", "second"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("no driver", "CuPy finds no GPU that it can use (cudaErrorInsufficientDriver)"),
        ("old", "is sm_70, and the kernel needs"),
        ("no NVRTC", "CuPy cannot load NVRTC"),
    ],
)
def test_the_report_says_why_it_did_not_run(fake_cupy, check, monkeypatch, fault, reason):
    monkeypatch.setenv("FAKE_GPU_FAULT", fault)
    found = check()
    assert reason in found.not_run and not (found.layers or found.unchecked)
    assert reason in page_of(found)


def test_it_needs_cupy_an_int8_layer_and_the_target(check, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    in_float = parse_model("g (float[N,16,5,5] x) => (float[N,16,5,5] y) { y = Relu(x) }")
    assert check().not_run.startswith("CuPy is not installed")
    assert check(in_float).not_run == cuda_check.NO_INT8
    assert check(target="cpu") is None


def test_a_fault_of_our_own_does_not_fail_the_job(fake_cupy, check, monkeypatch):
    monkeypatch.setattr(cuda_check, "lower", lambda model: {}["key"])
    assert check().not_run == "the check failed with KeyError: 'key'"


def test_a_job_checks_every_part(fake_cupy, even_layer_times, tmp_path):
    model = exports.save(tmp_path / "model", exports.speech_recognizer("cacheless"))
    samples = exports.save(tmp_path / "samples", exports.spectra(6))
    options = {"target": "tensorrt", "precision": "int8", "accuracy": {"max_kl": 9, "max_wer": 900}}

    report = optimizer.optimize(model, tmp_path / "out", calibration=samples, options=options)

    found = report.cuda_verification
    assert all(layer.passed for layer in found.layers)
    assert {layer.part for layer in found.layers} == {part.name for part in report.parts}
    in_int8 = {(x.part, x.name) for x in report.layers if x.precision == "int8"}
    assert {(x.part, x.name) for x in found.layers} == in_int8
