"""The names of the files that a run leaves in its output folder."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

MODEL = "model.onnx"
FUSED_MODEL = "model.fused.onnx"
NATIVE_MODEL = "model.native.onnx"
NATIVE_LIBRARY = "libfusewright_ops.so"
# By platform. csrc/platforms.cmake has the same names.
LIBRARIES = {
    "linux-x86_64": "libfusewright_ops.linux-x86_64.so",
    "linux-aarch64": "libfusewright_ops.linux-aarch64.so",
    "macos-arm64": "libfusewright_ops.macos-arm64.dylib",
    "windows-x86_64": "fusewright_ops.windows-x86_64.dll",
}
CHECK = "check.npz"
PLAN = "plan.json"
FRONTIER = "frontier.json"
REPORT_JSON = "report.json"
REPORT_HTML = "report.html"
REPORT_MARKDOWN = "report.md"
JUNIT = "junit.xml"
LAYERS_CSV = "layers.csv"
RUN_SCRIPT = "run_model.py"
ENGINE_SCRIPT = "build_engine.sh"
# The service builds it of the others, on download.
BUNDLE = "bundle.zip"
# The one file that lies in a subfolder, where sentence-transformers looks for it.
POOLING = "1_Pooling/config.json"

# No folder, drive, or hidden file, on any operating system.
_PLAIN_NAME = re.compile(r"\w[\w.+-]{0,150}", re.ASCII)


def weights_of(model_name: str) -> str:
    """The file that lies beside a model of over 2 GB."""
    return f"{model_name}.data"


def triton_config_of(model_name: str) -> str:
    return f"{model_name}.pbtxt"


def of_part(part: str, model_name: str) -> str:
    """As `encoder.native.onnx`, for the part `encoder.onnx` and `model.native.onnx`."""
    return part.removesuffix(".onnx") + model_name.removeprefix("model")


def is_model(name: str) -> bool:
    """Whole or a part, or the weights of one."""
    return name.removesuffix(".data").endswith(".onnx")


def is_plain(name: str) -> bool:
    return _PLAIN_NAME.fullmatch(name) is not None


def as_served(name: str) -> str:
    """A name in the API is never a path, and clients refuse one that is."""
    return name.replace("/", ".") if name == POOLING else name


def as_saved(name: str) -> str:
    """Its place in a folder, or in the bundle."""
    return POOLING if name == as_served(POOLING) else name


MODELS = (MODEL, FUSED_MODEL, NATIVE_MODEL)
_MODEL_FILES = (*MODELS, *map(weights_of, MODELS), *map(triton_config_of, (MODEL, NATIVE_MODEL)))
# All that a comparison writes.
REPORTS = (REPORT_JSON, REPORT_HTML, REPORT_MARKDOWN, JUNIT)
ALL = (
    *_MODEL_FILES,
    NATIVE_LIBRARY,
    *LIBRARIES.values(),
    PLAN,
    FRONTIER,
    *REPORTS,
    LAYERS_CSV,
    RUN_SCRIPT,
    CHECK,
    ENGINE_SCRIPT,
)


def of_a_run(files: Iterable[object], has_parts: bool = False) -> list[str]:
    """All that an optimization may have written, given its report's `files`. No path is trusted."""
    own = [name for name in files if isinstance(name, str) and is_plain(as_served(name))]
    fixed = [name for name in ALL if not (has_parts and name in _MODEL_FILES)]
    names = (name for name in dict.fromkeys([*fixed, *own]) if name != BUNDLE)
    return sorted(names, key=lambda name: not is_model(name))


def left_in(folder: Path) -> list[str]:
    """The names that belong to an earlier optimization there, if it holds one."""
    if (report := _report_in(folder, "optimization")) is None:
        return []
    files = report.get("files")
    return of_a_run(files if isinstance(files, list) else (), bool(report.get("parts")))


def holds_a_run(folder: Path, kind: str = "optimization") -> bool:
    """Whether the reports that a job of this kind would replace there are an earlier job's."""
    return _report_in(folder, kind) is not None


def _report_in(folder: Path, kind: str) -> dict[str, Any] | None:
    """Other tools write a report.json too, and a comparison's folder may hold the user's models."""
    try:
        report = json.loads((folder / REPORT_JSON).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(report, dict) or not report.keys() >= {"schema_version", "summary", "gate"}:
        return None
    return report if kind == "comparison" or report.get("kind") != "comparison" else None
