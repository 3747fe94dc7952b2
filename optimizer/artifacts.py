"""The names of the files that a run leaves in its output folder."""

import json
from pathlib import Path

MODEL = "model.onnx"
FUSED_MODEL = "model.fused.onnx"
NATIVE_MODEL = "model.native.onnx"
NATIVE_LIBRARY = "libfusewright_ops.so"
PLAN = "plan.json"
REPORT_JSON = "report.json"
REPORT_HTML = "report.html"
REPORT_MARKDOWN = "report.md"
JUNIT = "junit.xml"
LAYERS_CSV = "layers.csv"
RUN_SCRIPT = "run_model.py"
ENGINE_SCRIPT = "build_engine.sh"
# The service builds it of the others, on download.
BUNDLE = "bundle.zip"


def weights_of(model_name: str) -> str:
    """The file that lies beside a model of over 2 GB."""
    return f"{model_name}.data"


def of_part(part: str, model_name: str) -> str:
    """As `encoder.native.onnx`, for the part `encoder.onnx` and `model.native.onnx`."""
    return part.removesuffix(".onnx") + model_name.removeprefix("model")


MODELS = (MODEL, FUSED_MODEL, NATIVE_MODEL)
# All that a comparison writes.
REPORTS = (REPORT_JSON, REPORT_HTML, REPORT_MARKDOWN, JUNIT)
ALL = (
    *MODELS,
    *map(weights_of, MODELS),
    NATIVE_LIBRARY,
    PLAN,
    *REPORTS,
    LAYERS_CSV,
    RUN_SCRIPT,
    ENGINE_SCRIPT,
)


def holds_a_run(folder: Path, kind: str = "optimization") -> bool:
    """Whether the files that a job of this kind would replace there are an earlier job's.

    Other tools write a report.json too, and a comparison's folder may hold the user's models.
    """
    try:
        report = json.loads((folder / REPORT_JSON).read_bytes())
    except (OSError, ValueError):
        return False
    if not isinstance(report, dict) or not report.keys() >= {"schema_version", "summary", "gate"}:
        return False
    return kind == "comparison" or report.get("kind") != "comparison"
