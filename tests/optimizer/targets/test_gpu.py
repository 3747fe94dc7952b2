"""The GPU path, with ONNX Runtime's providers faked: what is asked of them, not what they do."""

import json
from pathlib import Path

import onnxruntime as ort
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.reporting.render import run_model
from fusewright.optimizer.runtimes.gpu import CUDA, TENSORRT, Gpu, find_gpu
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.graphs import normal, parse_model
from tests.optimizer.targets.networks import IMAGES, residual, run_job

CPU = "CPUExecutionProvider"


@pytest.fixture
def providers(monkeypatch):
    """Lists both providers, starts those that are given, and records each GPU session.

    The profile gives the nodes to the providers in `running`, in turn.
    """

    def install(*starting, running=None):
        opened = []

        class Faked(ort.InferenceSession):
            def __init__(self, path, options, providers, **rest):
                self.asked = dict(providers)
                if len(providers) > 1:
                    opened.append((self.asked, options.graph_optimization_level))
                super().__init__(path, options, providers=[CPU], **rest)

            def end_profiling(self):
                path = Path(super().end_profiling())
                events = [e for e in json.loads(path.read_text()) if e["cat"] == "Node"]
                takers = running or self.get_providers()[:1]
                for index, event in enumerate(events):
                    event["args"]["provider"] = takers[index % len(takers)]
                path.write_text(json.dumps(events))
                return str(path)

            def get_providers(self):
                return [name for name in self.asked if name in (*starting, CPU)]

        monkeypatch.setattr(ort, "InferenceSession", Faked)
        monkeypatch.setattr(ort, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
        return opened

    return install


@pytest.mark.parametrize(
    ("starting", "named"),
    [((TENSORRT, CUDA), "TensorRT provider"), ((CUDA,), "CUDA provider, not TensorRT"), ((), None)],
)
def test_only_a_provider_that_starts_counts(providers, starting, named):
    providers(*starting)
    gpu = find_gpu()
    assert named in gpu.describe() if named else gpu is None


def test_a_provider_that_starts_but_runs_nothing_does_not_count(providers):
    providers(TENSORRT, CUDA, running=[CUDA])
    assert find_gpu() == Gpu(CUDA)


def saved(path, seed=0):
    graph = "g (float[1, 4] x) => (float[1, 4] y) { a = MatMul(x, w)  b = Tanh(a)  y = Neg(b) }"
    return save_model(parse_model(graph, w=normal(4, 4, seed=seed)), path)


@pytest.mark.parametrize(
    ("running", "named", "ending"),
    [
        ([TENSORRT, CPU, CPU], "its TensorRT provider", "(1 TensorRT engine, 2 CPU nodes)"),
        ([CUDA], "its CUDA provider, not TensorRT", "(3 CUDA nodes)"),
        ([CPU], "ONNX Runtime", "no node ran on the GPU"),
    ],
)
def test_no_more_is_claimed_than_ran(tmp_path, providers, running, named, ending):
    providers(TENSORRT, CUDA, running=running)
    said = Gpu(TENSORRT).describe_run(saved(tmp_path / "model.onnx"), [{"x": normal(1, 4)}] * 2)
    assert named in said and said.endswith(ending)
    assert ("TensorRT provider" in said) == (TENSORRT in running)


def test_models_share_a_cache_only_if_their_bytes_are_equal(tmp_path, providers):
    opened = providers(TENSORRT, CUDA)
    gpu = Gpu(TENSORRT).caching_in(tmp_path / "cache")
    for name, seed in (("a.onnx", 0), ("b.onnx", 0), ("a.onnx", 1)):
        gpu.open(saved(tmp_path / name, seed))
    first, copy, other = (asked[TENSORRT]["trt_engine_cache_path"] for asked, _ in opened)
    assert first == copy != other and Path(other).is_dir()


@pytest.mark.parametrize(
    ("target", "listed"),
    [("tensorrt", [TENSORRT, CUDA]), ("tensorrt", [CUDA]), *((name, []) for name in TARGETS)],
)
def test_the_script_opens_a_model_as_the_job_did(tmp_path, monkeypatch, target, listed):
    seen = []

    class Recorded:
        def __init__(self, path, options, providers, **rest):
            self.asked = [each if isinstance(each, str) else each[0] for each in providers]
            flags = [each[1] for each in providers if not isinstance(each, str) and each[1]]
            # Beside a GPU, only the script may end up on the CPU's integer kernels.
            keys = ["disable_quant_qdq", *([] if listed else ["x64quantprecision"])]
            settings = [key for key in keys if is_set(options, f"session.{key}")]
            seen.append((self.asked, flags, settings, options.graph_optimization_level))

        def get_providers(self):
            return self.asked

        def get_outputs(self):
            return []

    monkeypatch.setattr(ort, "InferenceSession", Recorded)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [*listed, CPU])
    monkeypatch.setattr(run_model, "HERE", tmp_path)
    here = TARGETS[target].find_runtime() if target == "cpu" else TARGETS[target].stand_in
    (Gpu(listed[0]) if listed else here).open(saved(tmp_path / "model.onnx"))
    run_model.open_session(False, 1, target)
    assert seen[0] == seen[1]


def is_set(options, key):
    try:
        return options.get_session_config_entry(key) == "1"
    except RuntimeError:
        return False


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_job_is_verified_and_timed_in_tensorrt(tmp_path, providers, precision):
    opened = providers(TENSORRT, CUDA)
    report = run_job(
        tmp_path, residual(), IMAGES, target="tensorrt", precision=precision, real_hardware=True
    )
    summary = report.summary
    assert "TensorRT provider" in summary.verified_on and summary.outcome == "quantized"
    assert summary.optimized_ms > 0 and summary.peak_memory_mb is None
    assert {tuple(asked) for asked, _ in opened} == {(TENSORRT, CUDA, CPU)}
    assert {level for _, level in opened} == {ort.GraphOptimizationLevel.ORT_DISABLE_ALL}
    assert "TensorRT engine" in summary.verified_on
    _, *enabled = (
        {key for key, on in asked[TENSORRT].items() if on is True} for asked, _ in opened
    )
    caches = {"trt_engine_cache_enable", "trt_timing_cache_enable"}
    assert enabled and all(each == caches for each in enabled), (
        "a precision flag ends strong typing"
    )
