"""What `.ci/check-cuda` does only where there is a GPU, with the emulator for one."""

import math

import pytest

from benchmarks.cuda_layers import Conv, resnet50
from tests.optimizer.cuda import check
from tests.optimizer.cuda.emulation import Emulator

pytestmark = pytest.mark.emulated_gpu

CONVS = [Conv(4, 16, 16, 3, "ReLU", count=3), Conv(4, 16, 16, 1, "Add+ReLU")]


@pytest.fixture
def on_a_gpu(build, monkeypatch):
    """Each launch takes a millisecond."""
    with Emulator(build) as device:
        device.milliseconds = len
        monkeypatch.setattr(check, "Gpu", lambda: device)
        monkeypatch.setattr(check.cuda_layers, "resnet50", lambda: CONVS)
        yield


def test_the_benchmarks_layers_are_resnet_50s():
    def products(conv):
        return math.prod([conv.size // conv.stride, conv.window]) ** 2 * conv.inputs * conv.outputs

    assert sum(conv.count for conv in resnet50()) == 53
    assert sum(conv.count * products(conv) for conv in resnet50()) == pytest.approx(4.087e9, 1e-3)


@pytest.mark.parametrize(("fp16_ms", "status"), [(1.5, 0), (0.9, 1)])
def test_the_benchmark_is_held_to_its_targets(on_a_gpu, monkeypatch, capsys, fp16_ms, status):
    monkeypatch.setattr(check, "cudnn_if_present", lambda: lambda conv, batch: fp16_ms)

    assert check.main(["benchmark"]) == status

    printed = capsys.readouterr().out
    assert f"| 1000.0 | 3.00x | {fp16_ms:.2f}x |" in printed
    assert "activation 2.00x (target 1.25x), a residual 1x1 layer 3.00x (target 2.0x)" in printed
    last = printed.splitlines()[-1]
    assert last.endswith("On a GPU: emulator on the CPU, sm_90.")
    assert ("benchmark FAILED" in last) == bool(status)


@pytest.mark.parametrize(
    ("script", "status", "outcome"),
    [
        ("exit 0", 0, "passed compute-sanitizer's memcheck, racecheck, synccheck"),
        ('test "$2" != racecheck', 1, "sanitize FAILED"),
        ("echo Error: Device not supported; exit 1", 0, "did not sanitize: compute-sanitizer does"),
    ],
)
def test_the_last_line_has_the_sanitizers_verdict(
    on_a_gpu, monkeypatch, capsys, tmp_path, script, status, outcome
):
    (tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    assert check.main(["sanitize"]) == status
    assert outcome in capsys.readouterr().out.splitlines()[-1]
