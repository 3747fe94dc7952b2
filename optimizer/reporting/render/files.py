"""What each artifact is for, and which of them the page offers."""

import re
from collections.abc import Collection

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import Report

_WEIGHTS = "Its weights; keep them beside it"
_TRITON = "Its config.pbtxt for Triton"
PURPOSES = {
    artifacts.BUNDLE: "Every artifact, and any repository for Triton",
    artifacts.MODEL: "The model to deploy",
    artifacts.NATIVE_MODEL: "Runs on our kernels",
    artifacts.NATIVE_LIBRARY: "Those kernels, for register_custom_ops_library",
    **{name: f"The kernels for {platform}" for platform, name in artifacts.LIBRARIES.items()},
    artifacts.FUSED_MODEL: "The lossless float model",
    **{artifacts.weights_of(name): _WEIGHTS for name in artifacts.MODELS},
    artifacts.PLAN: "Rebuilds the same model",
    artifacts.FRONTIER: "Rebuilds any other point of the frontier",
    artifacts.RUN_SCRIPT: "Runs a model that lies beside it",
    artifacts.CHECK: "A sample and its outputs, for its --check",
    **{artifacts.triton_config_of(x): _TRITON for x in (artifacts.MODEL, artifacts.NATIVE_MODEL)},
    artifacts.ENGINE_SCRIPT: "Builds the TensorRT engine",
    artifacts.REPORT_HTML: "The result, for a browser",
    artifacts.REPORT_JSON: "Every figure",
    artifacts.REPORT_MARKDOWN: "The result, for a pull request",
    artifacts.JUNIT: "The gate, for a CI system",
    artifacts.LAYERS_CSV: "The layers, for a spreadsheet",
}


def purposes(report: Report) -> dict[str, str]:
    """With those of the files that are named after the upload."""
    own = dict.fromkeys(report.files, "Came with the model")
    for part in report.parts:
        own |= {part.name: "A part to deploy", part.fused_name: "That part, in lossless float"}
        own |= {part.native_name: "That part, on our kernels"} if part.native_name else {}
    own |= {name: _WEIGHTS for name in report.files if name.endswith(".onnx.data")}
    own |= {name: _TRITON for name in report.files if name.endswith(".onnx.pbtxt")}
    return PURPOSES | own | {artifacts.as_served(artifacts.POOLING): f"Save as {artifacts.POOLING}"}


def files_of(report: Report, model: str) -> dict[str, int]:
    """Those that make up `model.onnx` or `model.native.onnx`, with their sizes."""
    wholes = [(artifacts.MODEL, artifacts.NATIVE_MODEL, report.summary)]
    parts = [(part.name, part.native_name, part.summary) for part in report.parts]
    sizes = {}
    for name, native_name, summary in parts or wholes:
        if model == artifacts.NATIVE_MODEL and native_name and summary.native:
            sizes[native_name] = summary.native.size_bytes
        else:
            sizes[name] = summary.size_bytes
    return sizes


def variable_for(file: str) -> str:
    """As `encoder_model`, for a line of Python that loads the part."""
    return re.sub(r"\W|^(?=\d)", "_", file.removesuffix(".onnx").removesuffix(".native"))


def other_files(report: Report, available: Collection[str]) -> dict[str, str]:
    """With what each is for: all but the delivered models, which get a card of their own."""
    on_cards = {*_on_cards(report)}
    on_cards |= {artifacts.weights_of(name) for name in on_cards}
    known = purposes(report)
    names = dict.fromkeys([*(name for name in known if name in available), *available])
    return {name: known.get(name, "") for name in names if name not in on_cards}


def neighbours(report: Report, found: Collection[str] = ()) -> dict[str, str]:
    """What a run leaves beside report.html, and the `found` artifacts.

    Their addresses are blank, since a link would lead nowhere once the page is saved alone.
    """
    names = [*artifacts.REPORTS]
    if report.kind == "optimization":
        names += [part.fused_name for part in report.parts] or [artifacts.FUSED_MODEL]
        names += [*_on_cards(report), artifacts.PLAN, artifacts.RUN_SCRIPT, artifacts.LAYERS_CSV]
        names += [*report.files, *(each.file for each in report.libraries), *found]
        names += [artifacts.ENGINE_SCRIPT] if report.options.get("target") == "tensorrt" else []
    plain = filter(artifacts.is_plain, names)
    return {name: "" for name in plain if name != artifacts.REPORT_HTML}


def _on_cards(report: Report) -> list[str]:
    native = [*files_of(report, artifacts.NATIVE_MODEL), artifacts.NATIVE_LIBRARY]
    return [*files_of(report, artifacts.MODEL), *(native if report.summary.native else [])]
