"""An NVIDIA GPU, through ONNX Runtime's TensorRT provider, or else its CUDA provider.

Written from the providers' source. It has not been run on a GPU.
"""

import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from fusewright.optimizer.errors import GpuOutOfMemoryError
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.runtimes.engines import Engines
from fusewright.optimizer.runtimes.gpu_libraries import (
    GPU_BUILD,
    cause_and_fix,
    preload_libraries,
    runtime_log,
)
from fusewright.optimizer.runtimes.providers import CUDA, TENSORRT, nodes_by_provider, open_in
from fusewright.optimizer.runtimes.runtime import CPU, Runtime, SessionOptions
from fusewright.optimizer.runtimes.session import CPU_PROVIDER, Feed, Runner, RuntimeRefusalError
from fusewright.optimizer.runtimes.shape_profile import ExpectedCalls

_UNITS = {TENSORRT: "TensorRT engine", CUDA: "CUDA node", CPU_PROVIDER: "CPU node"}
_PROBE = """
<ir_version: 8, opset_import: ["": 13]>
probe (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) <float[1, 1, 1, 1] w = {2}> { y = Conv(x, w) }
"""


@dataclass(frozen=True)
class Gpu(Runtime):
    provider: str
    obstacle: str = ""
    engines: Engines | None = None

    # Building an engine takes minutes, and its profile shows one kernel for the whole graph.
    guides_search = False
    has_plain_mode = False
    rounds_float16 = True

    def describe(self) -> str:
        provider = (
            "TensorRT provider" if self.provider == TENSORRT else "CUDA provider, not TensorRT,"
        )
        return f"ONNX Runtime {ort.__version__} with its {provider} on {_gpu_name()}"

    def describe_run(self, path: Path, feeds: Sequence[Feed]) -> str:
        """A provider that has started may still leave every node to the next one."""
        ran = self.engines.open(path).ran if self.engines else self._ran(path, feeds)
        if not (ran[TENSORRT] or ran[CUDA]):
            return f"{CPU.describe()}, since no node ran on the GPU"
        counts = ", ".join(
            f"{ran[name]} {unit}{'s' * (ran[name] > 1)}"
            for name, unit in _UNITS.items()
            if ran[name]
        )
        return f"{Gpu(TENSORRT if ran[TENSORRT] else CUDA).describe()} ({counts})"

    def _ran(self, path: Path, feeds: Sequence[Feed]) -> Counter[str]:
        with tempfile.TemporaryDirectory() as folder:
            session = open_in(self.provider, path, profile_in=Path(folder))
            for feed in feeds:
                session.run(feed)
            return nodes_by_provider(session)

    def expecting(self, calls: ExpectedCalls, folder: Path, threads: int) -> Runtime:
        if self.provider == CUDA:
            return self
        return replace(self, engines=Engines(folder, calls, threads))

    def amended(self, path: Path) -> Path | None:
        return self.engines.open(path).with_shapes if self.engines else None

    def open(self, path: Path, **how: Unpack[SessionOptions]) -> Runner:
        if self.engines and not how.get("profile_in"):
            return self.engines.open(path)
        return open_in(self.provider, path, how.get("threads"), how.get("profile_in"))


def find_gpu() -> Runtime | None:
    if gpu_obstacle():
        return None
    obstacle = _obstacle_to(TENSORRT)
    return Gpu(CUDA, obstacle) if obstacle else Gpu(TENSORRT)


def gpu_obstacle() -> str:
    """Why no GPU can be used, with the fix. TensorRT needs the CUDA provider behind it."""
    if CUDA not in ort.get_available_providers():
        return f"The ONNX Runtime here is a build without CUDA. Replace it: {GPU_BUILD}."
    preload_libraries()
    return _obstacle_to(CUDA)


def _obstacle_to(provider: str) -> str:
    """A build of the runtime lists its providers even where no driver or GPU is there."""
    if provider not in ort.get_available_providers():
        return f"This build of ONNX Runtime has no {provider}."
    feed = {"x": np.ones((1, 1, 2, 2), np.float32)}
    with tempfile.TemporaryDirectory() as scratch, runtime_log() as log:
        path = save_model(ir.from_onnx_text(_PROBE), Path(scratch) / "probe.onnx")
        try:
            session = open_in(provider, path, profile_in=Path(scratch))
            is_right = bool((session.run(feed)["y"] == 2).all())
        except GpuOutOfMemoryError:
            return "The GPU's memory is full. nvidia-smi shows what holds it."
        except (RuntimeRefusalError, MemoryError) as error:
            return cause_and_fix(str(error), log())
        if not nodes_by_provider(session)[provider]:
            return f"The {provider} started, but did not take a single Conv."
    return "" if is_right else f"The {provider} computed a single Conv wrongly."


def _gpu_name() -> str:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return "an NVIDIA GPU"
    # CUDA and nvidia-smi number unlike cards differently.
    return " or ".join(dict.fromkeys(listed.stdout.strip().splitlines())) or "an NVIDIA GPU"
