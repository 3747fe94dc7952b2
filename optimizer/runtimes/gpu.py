"""An NVIDIA GPU, through ONNX Runtime's TensorRT provider, or else its CUDA provider.

Written from the providers' documentation. It has not been run on a GPU.
"""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from optimizer.graph.query import is_op
from optimizer.measure.runtime import Runtime
from optimizer.measure.session import Providers, Runner, RuntimeRefusalError, Session
from optimizer.measure.tap import open_model

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"

_PROBE = """
<ir_version: 8, opset_import: ["": 13]>
probe (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) <float[1, 1, 1, 1] w = {2}> { y = Conv(x, w) }
"""


@dataclass(frozen=True)
class Gpu(Runtime):
    provider: str

    # Building an engine takes minutes, and its profile shows one kernel for the whole graph.
    guides_search = False
    has_plain_mode = False

    def describe(self) -> str:
        provider = (
            "TensorRT provider" if self.provider == TENSORRT else "CUDA provider, not TensorRT,"
        )
        return f"ONNX Runtime {ort.__version__} with its {provider} on {_gpu_name()}"

    def open(
        self,
        path: Path,
        *,
        threads: int | None = None,
        optimize: bool = True,
        ops_library: Path | None = None,
        profile_in: Path | None = None,
    ) -> Runner:
        if self.provider == CUDA:
            # The runtime's Q/DQ rewrites would move float layers to integers for its CPU kernels.
            settings = {"session.disable_quant_qdq": "1"}
            return Session(path, threads=threads, settings=settings, providers={CUDA: {}})
        # TensorRT must see the graph as trtexec would. What it cannot take falls to CUDA.
        providers: Providers = {TENSORRT: _precisions(ir.load(path, "protobuf")), CUDA: {}}
        return Session(path, threads=threads, optimize=False, providers=providers)


def find_gpu() -> Runtime | None:
    """A build of the runtime lists its providers even where no driver or GPU is there."""
    listed = ort.get_available_providers()
    return next(filter(_works, (Gpu(name) for name in (TENSORRT, CUDA) if name in listed)), None)


def _works(gpu: Gpu) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            session = open_model(ir.from_onnx_text(_PROBE), Path(scratch), runtime=gpu)
            return bool((session.run({"x": np.ones((1, 1, 2, 2), np.float32)})["y"] == 2).all())
        except (RuntimeRefusalError, MemoryError):
            return False


def _precisions(model: ir.Model) -> dict[str, bool]:
    """The builder may use only what the model holds, or the float32 baseline would not be one."""
    nodes = list(model.graph.all_nodes())
    stored = (value.dtype for value in model.graph.initializers.values())
    return {
        "trt_int8_enable": any(is_op(node, "DequantizeLinear") for node in nodes),
        "trt_fp16_enable": ir.DataType.FLOAT16 in stored,
    }


def _gpu_name() -> str:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return "an NVIDIA GPU"
    # CUDA and nvidia-smi number unlike cards differently.
    return " or ".join(dict.fromkeys(listed.stdout.strip().splitlines())) or "an NVIDIA GPU"
