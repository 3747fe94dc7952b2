"""Loads the libraries that the GPU providers link to, and says what keeps one from starting."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from importlib.metadata import distributions

import onnxruntime as ort

GPU_BUILD = "pip install 'onnxruntime-gpu[cuda,cudnn]'"

_STANDARD_ERROR = 2
_MISSING = re.compile(r"(lib[\w.+-]+): cannot open shared object file")
_CUDA_FAILURE = re.compile(r"CUDA failure \d+: (.+?) ;")
_LOGGED_ERROR = re.compile(r"with error: (.+)")
_TENSORRT_LIBRARY = re.compile(r"libnv(?:infer|onnxparser)\w*\.so\.(\d+)")
_TENSORRT_PACKAGE = re.compile(r"tensorrt[-_]cu\d+[-_]libs", re.IGNORECASE)
_MOST_QUOTED = 300


def preload_libraries() -> None:
    """pip puts them where the loader does not look. A provider then finds what is missing."""
    if hasattr(ort, "preload_dlls"):  # Since 1.21. It knows CUDA and cuDNN, but not TensorRT.
        with redirect_stdout(io.StringIO()):
            ort.preload_dlls()
    with suppress(ImportError):
        import_module("tensorrt_libs")  # That loads all that it holds.


@contextmanager
def runtime_log() -> Iterator[Callable[[], str]]:
    """Takes what the runtime writes meanwhile. Only there does it name a missing library."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        saved = os.dup(_STANDARD_ERROR)
        os.dup2(log.fileno(), _STANDARD_ERROR)

        def read() -> str:
            log.seek(0)
            return log.read().decode(errors="replace")

        try:
            yield read
        finally:
            os.dup2(saved, _STANDARD_ERROR)
            os.close(saved)


def cause_and_fix(error: str, log: str) -> str:
    """Of a provider that did not start, as sentences."""
    if missing := _MISSING.search(f"{error}\n{log}"):
        return f"The library {missing[1]} is missing. {_fix_for(missing[1])}"
    if failure := _CUDA_FAILURE.search(f"{error}\n{log}"):
        return (
            f"CUDA says '{failure[1]}'. Check that nvidia-smi shows a GPU, with a driver for "
            f"CUDA {_cuda_major()}, and that CUDA_VISIBLE_DEVICES does not hide it."
        )
    said = next(iter(_LOGGED_ERROR.findall(log)), error)
    return f"ONNX Runtime says: {' '.join(said.split())[-_MOST_QUOTED:].rstrip('.')}."


def _fix_for(library: str) -> str:
    if library.startswith("libcuda.so"):
        return "Install NVIDIA's driver, or give the container a GPU."
    if not (tensorrt := _TENSORRT_LIBRARY.match(library)):
        return f"It comes with: {GPU_BUILD}."
    major = tensorrt[1]
    installed = (x.version for x in distributions() if _TENSORRT_PACKAGE.fullmatch(x.name or ""))
    other = next((x for x in installed if x.split(".")[0] != major), None)
    return (
        f"The provider needs TensorRT {major}{f', but {other} is installed' if other else ''}: "
        f"pip install 'tensorrt-cu{_cuda_major()}-libs=={major}.*'."
    )


def _cuda_major() -> str:
    """The builds that do not say are those for CUDA 12."""
    return str(getattr(ort, "cuda_version", None) or "12").split(".")[0]
