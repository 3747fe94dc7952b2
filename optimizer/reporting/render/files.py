"""What each artifact is for, and which of them the page offers."""

from collections.abc import Collection

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import Report

PURPOSES = {
    artifacts.BUNDLE: "Every artifact, in one file",
    artifacts.MODEL: "The model to deploy",
    artifacts.NATIVE_MODEL: "Runs on our kernels",
    artifacts.NATIVE_LIBRARY: "Those kernels, for register_custom_ops_library",
    artifacts.FUSED_MODEL: "The lossless float model",
    **{artifacts.weights_of(name): "Its weights; keep them beside it" for name in artifacts.MODELS},
    artifacts.PLAN: "Rebuilds the same model",
    artifacts.RUN_SCRIPT: "Runs a model that lies beside it",
    artifacts.ENGINE_SCRIPT: "Builds the TensorRT engine",
    artifacts.REPORT_HTML: "The result, for a browser",
    artifacts.REPORT_JSON: "Every figure",
    artifacts.REPORT_MARKDOWN: "The result, for a pull request",
    artifacts.JUNIT: "The gate, for a CI system",
    artifacts.LAYERS_CSV: "The layers, for a spreadsheet",
}


def other_files(report: Report, available: Collection[str]) -> dict[str, str]:
    """With what each is for: all but the delivered models, which get a card of their own."""
    on_cards = {artifacts.MODEL}
    if report.summary.native:
        on_cards |= {artifacts.NATIVE_MODEL, artifacts.NATIVE_LIBRARY}
    on_cards |= {artifacts.weights_of(name) for name in artifacts.MODELS if name in on_cards}
    names = dict.fromkeys([*(name for name in PURPOSES if name in available), *available])
    return {name: PURPOSES.get(name, "") for name in names if name not in on_cards}


def neighbours(report: Report, found: Collection[str] = ()) -> dict[str, str]:
    """Relative links to what a run leaves beside report.html, and to the `found` artifacts."""
    names = [*artifacts.REPORTS]
    if report.kind == "optimization":
        names += [artifacts.MODEL, artifacts.FUSED_MODEL, artifacts.PLAN]
        names += [artifacts.RUN_SCRIPT, artifacts.LAYERS_CSV, *found]
        names += [artifacts.NATIVE_MODEL, artifacts.NATIVE_LIBRARY] if report.summary.native else []
        names += [artifacts.ENGINE_SCRIPT] if report.options.get("target") == "tensorrt" else []
    return {name: name for name in names if name != artifacts.REPORT_HTML}
