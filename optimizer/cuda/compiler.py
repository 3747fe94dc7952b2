"""Compiles a program with NVRTC, which needs neither a GPU nor the CUDA toolkit."""

from dataclasses import dataclass

from fusewright.optimizer.cuda.device import DeviceError
from fusewright.optimizer.cuda.programs import SOURCES

# The definition rounds after every operation, and keeps denormals. That rules out CuPy's RawModule,
# which always adds -ftz=true.
_OPTIONS = (
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--generate-line-info",
    "--ptxas-options=--warn-on-spills",
    "--ptxas-options=--warn-on-local-memory-usage",
)


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    ptx: str
    warnings: str


def check_compiler(architecture: int) -> None:
    """It also has CuPy load NVRTC, which two threads must not do at once."""
    from cupy.cuda import nvrtc

    try:
        supported = nvrtc.getSupportedArchs()
    except RuntimeError as error:
        raise DeviceError(
            f"CuPy cannot load NVRTC, which Fusewright's extra 'cuda' brings ({error})"
        ) from error
    if architecture not in supported:
        raise DeviceError(f"this NVRTC cannot compile for sm_{architecture}; install a newer one")


def compile_program(program: str, architecture: int) -> Compiled:
    from cupy.cuda import nvrtc

    headers = {path.name.encode(): path.read_bytes() for path in SOURCES.glob("*.cuh")}
    handle = nvrtc.createProgram(program, "kernel.cu", [*headers.values()], [*headers])
    try:
        nvrtc.compileProgram(handle, [*_OPTIONS, f"--gpu-architecture=sm_{architecture}"])
        log = nvrtc.getProgramLog(handle).strip()
        return Compiled(nvrtc.getCUBIN(handle), nvrtc.getPTX(handle).decode(), log)
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(handle).strip()
        raise DeviceError(f"NVRTC could not compile it for sm_{architecture}: {log}") from error
    finally:
        nvrtc.destroyProgram(handle)
