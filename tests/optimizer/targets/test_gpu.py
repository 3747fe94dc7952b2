"""The GPU path, with ONNX Runtime's providers faked: what is asked of them, not what they do."""

import onnxruntime as ort
import pytest

from optimizer.runtimes.gpu import CUDA, TENSORRT, find_gpu
from tests.optimizer.targets.networks import IMAGES, residual, run_job

CPU = "CPUExecutionProvider"


@pytest.fixture
def providers(monkeypatch):
    """Lists both providers, starts those that are given, and records each GPU session."""

    def install(*starting):
        opened = []

        class Faked(ort.InferenceSession):
            def __init__(self, path, options, providers, **rest):
                self.asked = dict(providers)
                if len(providers) > 1:
                    opened.append((self.asked, options.graph_optimization_level))
                super().__init__(path, options, providers=[CPU], **rest)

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


@pytest.mark.parametrize(
    ("precision", "flag"), [("int8", "trt_int8_enable"), ("fp16", "trt_fp16_enable")]
)
def test_a_job_is_verified_and_timed_in_tensorrt(tmp_path, providers, precision, flag):
    opened = providers(TENSORRT, CUDA)
    report = run_job(
        tmp_path, residual(), IMAGES, target="tensorrt", precision=precision, real_hardware=True
    )
    summary = report.summary
    assert "TensorRT provider" in summary.verified_on and summary.outcome == "quantized"
    assert summary.optimized_ms > 0 and summary.peak_memory_mb is None
    assert {tuple(asked) for asked, _ in opened} == {(TENSORRT, CUDA, CPU)}
    assert {level for _, level in opened} == {ort.GraphOptimizationLevel.ORT_DISABLE_ALL}
    enabled = {tuple(key for key, on in asked[TENSORRT].items() if on) for asked, _ in opened}
    assert enabled == {(), (flag,)}, "the baseline must stay in float32"
