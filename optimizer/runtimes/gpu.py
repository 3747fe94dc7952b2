"""An NVIDIA GPU, through ONNX Runtime's TensorRT provider, or else its CUDA provider.

Written from the providers' documentation. It has not been run on a GPU.
"""

import hashlib
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from fusewright.optimizer.graph.files import save_model, weight_files
from fusewright.optimizer.runtimes.runtime import CPU, Runtime, SessionOptions
from fusewright.optimizer.runtimes.session import (
    CPU_PROVIDER,
    Feed,
    Runner,
    RuntimeRefusalError,
    Session,
)

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"

_UNITS = {TENSORRT: "TensorRT engine", CUDA: "CUDA node", CPU_PROVIDER: "CPU node"}
_COPIES = ("MemcpyFromHost", "MemcpyToHost")
_PROBE = """
<ir_version: 8, opset_import: ["": 13]>
probe (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) <float[1, 1, 1, 1] w = {2}> { y = Conv(x, w) }
"""


@dataclass(frozen=True)
class Gpu(Runtime):
    provider: str
    cache: Path | None = None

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
        ran = self.nodes_by_provider(path, feeds)
        if not (ran[TENSORRT] or ran[CUDA]):
            return f"{CPU.describe()}, since no node ran on the GPU"
        counts = ", ".join(
            f"{ran[name]} {unit}{'s' * (ran[name] > 1)}"
            for name, unit in _UNITS.items()
            if ran[name]
        )
        return f"{Gpu(TENSORRT if ran[TENSORRT] else CUDA).describe()} ({counts})"

    def nodes_by_provider(self, path: Path, feeds: Sequence[Feed]) -> Counter[str]:
        """Each subgraph that TensorRT takes is one node."""
        with tempfile.TemporaryDirectory() as folder:
            session = self.open(path, profile_in=Path(folder))
            for feed in feeds:
                session.run(feed)
            calls = session.kernel_calls()
        nodes = {(call.provider, call.node) for call in calls if call.op_type not in _COPIES}
        return Counter(provider for provider, _ in nodes)

    def caching_in(self, folder: Path) -> Runtime:
        return replace(self, cache=folder)

    def open(self, path: Path, **how: Unpack[SessionOptions]) -> Runner:
        session = partial(
            Session, path, threads=how.get("threads"), profile_in=how.get("profile_in")
        )
        if self.provider == CUDA:
            # The runtime's Q/DQ rewrites would move float layers to integers for its CPU kernels.
            return session(settings={"session.disable_quant_qdq": "1"}, providers={CUDA: {}})
        # TensorRT must see the graph as trtexec would. What it cannot take falls to CUDA.
        # The network is strongly typed only while trt_fp16_enable and trt_int8_enable are off.
        return session(optimize=False, providers={TENSORRT: self._cache_options(path), CUDA: {}})

    def _cache_options(self, path: Path) -> dict[str, object]:
        """The provider cannot tell when a model's weights have changed, so each has a folder."""
        if self.cache is None:
            return {}
        folder = self.cache / _fingerprint(path)
        folder.mkdir(parents=True, exist_ok=True)
        return {
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(folder),
            "trt_timing_cache_enable": True,
            "trt_timing_cache_path": str(folder),
        }


def find_gpu() -> Runtime | None:
    """A build of the runtime lists its providers even where no driver or GPU is there."""
    listed = ort.get_available_providers()
    return next(filter(_works, (Gpu(name) for name in (TENSORRT, CUDA) if name in listed)), None)


def _works(gpu: Gpu) -> bool:
    feed = {"x": np.ones((1, 1, 2, 2), np.float32)}
    with tempfile.TemporaryDirectory() as scratch:
        path = save_model(ir.from_onnx_text(_PROBE), Path(scratch) / "probe.onnx")
        try:
            session = gpu.open(path, profile_in=Path(scratch))
            is_right = bool((session.run(feed)["y"] == 2).all())
            return gpu.provider in {call.provider for call in session.kernel_calls()} and is_right
        except (RuntimeRefusalError, MemoryError):
            return False


def _fingerprint(path: Path) -> str:
    digest = hashlib.sha256()
    for part in (path, *sorted(weight_files(ir.load(path.absolute(), "protobuf")))):
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _gpu_name() -> str:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return "an NVIDIA GPU"
    # CUDA and nvidia-smi number unlike cards differently.
    return " or ".join(dict.fromkeys(listed.stdout.strip().splitlines())) or "an NVIDIA GPU"
