"""The software and hardware that the figures were measured on."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import onnxruntime as ort

from fusewright.optimizer.process.resources import available_cores
from fusewright.optimizer.report import Environment

_CPU_INFO = Path("/proc/cpuinfo")
# The features that decide how fast INT8 is. Virtual machines often hide the CPU's model.
_INT8_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


def describe_environment(threads: int) -> Environment:
    return Environment(
        fusewright=version("fusewright"),
        onnxruntime=ort.__version__,  # Its GPU build is a package of another name.
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        cpu=cpu_name(),
        cores=available_cores(),
        threads=threads,
    )


def cpu_name() -> str:
    model = re.search(r"^model name\s*: (.+)$", _cpu_info(), re.MULTILINE)
    name = model[1].strip() if model else platform.processor() or platform.machine()
    features = int8_features()
    return f"{name} ({', '.join(features)})" if features else name


def int8_features() -> list[str]:
    words = set(_cpu_info().split())
    return [feature for feature in _INT8_FEATURES if feature in words]


def _cpu_info() -> str:
    return _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
