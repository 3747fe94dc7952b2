"""What is stored of one judging: enough to print a model's rows without running anything."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from benchmarks.zoo.folder import ModelFolder
from benchmarks.zoo.job import Job
from benchmarks.zoo.judge import Judgement

OURS = "fusewright"
OURS_NATIVE = "fusewright_native"
_TOOLS = ("onnxruntime", "onnxslim", "openvino", "nncf")
_CPU_INFO = Path("/proc/cpuinfo")


class Conditions(BaseModel):
    """A verdict is reused for as long as all of these stay the same."""

    machine: str
    versions: list[str]
    sample_limit: int | None
    rounds: int
    threads: int = 1
    job: Job | None
    modified_ns: dict[str, int]
    peer_errors: dict[str, str]


class Verdict(BaseModel):
    schema_version: Literal[1] = 1
    conditions: Conditions
    judgement: Judgement


def stored_verdict(folder: ModelFolder) -> Verdict | None:
    if not folder.verdict.exists():
        return None
    return Verdict.model_validate_json(folder.verdict.read_bytes())


def describe_machine() -> str:
    lines = _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = facts.get("flags", "").split()
    features = [name for name in ("avx2", "avx_vnni", "avx512_vnni", "amx_int8") if name in flags]
    name = facts.get("model name", platform.machine())
    return f"{name} ({', '.join([f'{os.cpu_count()} logical cores', *features])})"


def tool_versions() -> list[str]:
    found = (package for name in _TOOLS for package in metadata.distributions(name=name))
    return [f"{package.name} {package.version}" for package in found]
