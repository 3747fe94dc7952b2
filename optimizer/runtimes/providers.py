"""How ONNX Runtime's providers for NVIDIA's GPUs are asked for."""

import os
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from fusewright.optimizer.runtimes.session import Session

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"

_COPIES = ("MemcpyFromHost", "MemcpyToHost")


def allows_tf32() -> bool:
    """Both do by default. The TensorRT provider has no option for it, and heeds only this."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def open_in(
    provider: str,
    path: Path,
    threads: int | None = None,
    profile_in: Path | None = None,
    tensorrt_options: Mapping[str, object] | None = None,
) -> Session:
    session = partial(Session, path, threads=threads, profile_in=profile_in)
    cuda = {CUDA: {} if allows_tf32() else {"use_tf32": 0}}
    if provider == CUDA:
        # The runtime's Q/DQ rewrites would move float layers to integers for its CPU kernels.
        return session(settings={"session.disable_quant_qdq": "1"}, providers=cuda)
    # TensorRT must see the graph as trtexec would. What it cannot take falls to CUDA.
    # The network is strongly typed only while trt_fp16_enable and trt_int8_enable are off.
    return session(optimize=False, providers={TENSORRT: tensorrt_options or {}, **cuda})


def nodes_by_provider(session: Session) -> Counter[str]:
    """Ends its profile. Each piece that TensorRT takes is one node."""
    calls = session.kernel_calls()
    nodes = {(call.provider, call.node) for call in calls if call.op_type not in _COPIES}
    return Counter(provider for provider, _ in nodes)
