"""What the TensorRT target assumes, checked in the real provider where there is a GPU.

Each test also runs on the imitated provider, so that it stays right without one. The models are
tiny, and about 15 engines are built in all.
"""

import os
import re
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import onnxruntime as ort
import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import GpuOutOfMemoryError
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.job import take_in
from fusewright.optimizer.options import parse_options
from fusewright.optimizer.process.progress import Tracker
from fusewright.optimizer.runtimes.gpu import Gpu, find_gpu, gpu_obstacle
from fusewright.optimizer.runtimes.providers import CUDA, TENSORRT
from fusewright.optimizer.runtimes.session import RuntimeRefusalError, Session
from fusewright.optimizer.runtimes.shape_profile import ExpectedCalls, Range
from tests.graphs import normal, parse_model
from tests.optimizer import exports
from tests.optimizer.targets.fake_gpu import ARENA_IS_FULL, FakeGpu
from tests.optimizer.targets.networks import in_pieces

TEXTS = {"t.jsonl": exports.json_lines({"text": x} for x in exports.sentences(30, 0, 3, 20))}


@cache
def obstacle():
    gpu = find_gpu()
    return gpu.obstacle if gpu else gpu_obstacle()


@pytest.fixture(params=["imitated", "real"])
def fake(request, monkeypatch, even_layer_times):
    """None on the real GPU."""
    if request.param == "imitated":
        return FakeGpu().install(monkeypatch)
    if obstacle():
        pytest.skip(f"TensorRT does not run here. {obstacle()}")
    return None


@pytest.fixture
def asked(fake, monkeypatch):
    """The options of each session that was opened in the TensorRT provider with a cache."""
    opened, session = [], ort.InferenceSession

    def spy(path, options, providers, **rest):
        opened.extend(each for name, each in providers if name == TENSORRT and each)
        return session(path, options, providers=providers, **rest)

    monkeypatch.setattr(ort, "InferenceSession", spy)
    return opened


def engines_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.engine")}


def check_one_build_serves(folder, model, feeds):
    gpu = Gpu(TENSORRT).expecting(ExpectedCalls(feeds[:1], feeds[1:]), folder / "engines", 1)
    gpu.open(path := save_model(model, folder / "model.onnx"))
    built = engines_in(folder)
    session = gpu.open(shutil.copyfile(path, folder / "copy.onnx"))
    for feed in feeds:
        for name, want in Session(path).run(feed).items():
            np.testing.assert_allclose(session.run(feed)[name], want, atol=0.02)
    assert built and engines_in(folder) == built and not gpu.engines.refused_profiles
    return session


def test_a_job_builds_each_model_for_the_shapes_of_its_script(tmp_path, fake, asked):
    model, out = exports.save(tmp_path / "m", exports.embedder()), tmp_path / "out"
    options = {"target": "tensorrt", "precision": "int8", "real_hardware": True}
    samples = exports.save(tmp_path / "s", TEXTS)
    report = optimizer.optimize(model, out, calibration=samples, options=options)
    assert report.summary.outcome == "quantized" and report.gate.passed
    assert "TensorRT engine" in report.summary.verified_on and report.summary.speedup
    assert len({each["trt_engine_cache_path"] for each in asked}) <= len(report.candidates)
    script = (out / "build_engine.sh").read_text().splitlines()[-1]
    for bound in Range._fields:
        given = {each[f"trt_profile_{bound}_shapes"] for each in asked}
        assert given == {*re.findall(rf"--{bound}Shapes=(\S+)", script)}
    [typical] = (each for each in report.summary.phases if each.name == "typical")
    assert f"--optShapes=input_ids:1x{typical.shapes['input_ids'][1]}," in script
    if fake:
        assert len(fake.builds) == 1 + len(report.candidates)
    elif shutil.which("trtexec"):
        subprocess.run(["sh", out / "build_engine.sh", "--duration=0"], check=True)


def test_one_engine_takes_a_prompt_on_an_empty_cache_and_every_step(tmp_path, fake):
    model = exports.save(tmp_path / "m", exports.language_model())
    samples, options = exports.save(tmp_path / "s", TEXTS), parse_options({"target": "tensorrt"})
    job = take_in(model, (samples, None), options, tmp_path, Tracker(None))
    built, source = engines_in(tmp_path), job.workload.source
    evaluator = job.evaluator(source.model, job.workload.roles.evaluation, "evaluation")
    assert evaluator.evaluate(source.path, runtime=job.runtime).fidelity.metrics["kl"].value < 1e-3
    assert built and engines_in(tmp_path) == built and not job.runtime.engines.refused_profiles


def test_a_shape_tensor_and_a_name_with_a_colon_have_their_ranges(tmp_path, fake):
    model = parse_model(
        """g (float[N, 6] "x:0", int64[2] size) => (float[A, B] "y:0") {
            grid = Reshape("x:0", size)  "y:0" = Tanh(grid)
        }"""
    )
    feeds = [{"x:0": normal(n, 6), "size": np.array([2 * n, 3])} for n in (3, 1, 8)]
    check_one_build_serves(tmp_path, model, feeds)


def test_a_graph_in_pieces_needs_shapes_and_then_is_built_once(tmp_path, fake):
    feeds = [{"x": normal(rows, 4)} for rows in (3, 1, 8)]
    session = check_one_build_serves(tmp_path, in_pieces(), feeds)
    assert session.with_shapes and len(engines_in(tmp_path)) == 2
    with pytest.raises(RuntimeRefusalError, match="has no shape specified"):
        Gpu(TENSORRT).open(tmp_path / "model.onnx")


def test_a_full_gpu_is_named(tmp_path, fake):
    graph = "g (float[1] x, int64[2] size) => (float[A, B] y) { y = Expand(x, size) }"
    session = Gpu(CUDA).open(save_model(parse_model(graph), tmp_path / "model.onnx"))
    if fake:
        fake.fails = lambda session, stage: ARENA_IS_FULL
    with pytest.raises(GpuOutOfMemoryError):
        session.run({"x": normal(1), "size": np.array([2**20, 2**19])})


_ERROR_OF_A_PRODUCT = """
import sys, pathlib, numpy as np
from fusewright.optimizer.runtimes.gpu import Gpu, gpu_obstacle
from fusewright.optimizer.runtimes.session import Session
gpu_obstacle()
path, feed = pathlib.Path(sys.argv[1]), {"x": np.random.rand(256, 256).astype(np.float32)}
want = Session(path).run(feed)["y"]
print(max(abs(Gpu(name).open(path).run(feed)["y"] - want).max() for name in sys.argv[2:]))
"""


def test_the_override_gives_true_float32_in_both_providers(tmp_path):
    """In a new process, since NVIDIA's libraries read it once. TF32 would be off by 0.01."""
    if obstacle():
        pytest.skip(f"TensorRT does not run here. {obstacle()}")
    graph = "g (float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, w) }"
    path = save_model(parse_model(graph, w=normal(256, 256)), tmp_path / "model.onnx")
    command = [sys.executable, "-c", _ERROR_OF_A_PRODUCT, path, TENSORRT, CUDA]
    error = subprocess.check_output(command, env=os.environ | {"NVIDIA_TF32_OVERRIDE": "0"})
    assert float(error.split()[-1]) < 5e-4
