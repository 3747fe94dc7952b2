"""The software and hardware that the figures were measured on."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

from optimizer.measure.session import available_cores
from optimizer.report import Environment

_CPU_INFO = Path("/proc/cpuinfo")
# The features that decide how fast INT8 is. Virtual machines often hide the CPU's model.
_INT8_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


def describe_environment(threads: int) -> Environment:
    return Environment(
        fusewright=version("fusewright"),
        onnxruntime=version("onnxruntime"),
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        cpu=_cpu(),
        cores=available_cores(),
        threads=threads,
    )


def _cpu() -> str:
    info = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
    model = re.search(r"^model name\s*: (.+)$", info, re.MULTILINE)
    name = model[1].strip() if model else platform.processor() or platform.machine()
    words = set(info.split())
    features = [feature for feature in _INT8_FEATURES if feature in words]
    return f"{name} ({', '.join(features)})" if features else name
