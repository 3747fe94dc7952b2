"""The artifacts that the page offers for download."""

from collections.abc import Collection

from optimizer import artifacts
from optimizer.report import Report

_PURPOSES = {
    "bundle.zip": "All of these in one file",
    artifacts.FUSED_MODEL: "The lossless float model",
    artifacts.weights_of(artifacts.FUSED_MODEL): "Its weights; keep them beside it",
    artifacts.PLAN: "Rebuilds the same model",
    artifacts.RUN_SCRIPT: "Runs a downloaded model",
    artifacts.ENGINE_SCRIPT: "Builds the TensorRT engine",
    artifacts.REPORT_HTML: "This page, to keep or to send",
    artifacts.REPORT_JSON: "Every figure",
    artifacts.REPORT_MARKDOWN: "For a pull request",
    artifacts.JUNIT: "The gate, for a CI system",
    artifacts.LAYERS_CSV: "The layers, for a spreadsheet",
}
_REPORTS = (artifacts.REPORT_JSON, artifacts.REPORT_MARKDOWN, artifacts.JUNIT)


def other_files(report: Report, available: Collection[str]) -> dict[str, str]:
    """With what each is for: all but the delivered models, which get a card of their own."""
    on_cards = {
        *_with_weights(artifacts.MODEL),
        *(
            [*_with_weights(artifacts.NATIVE_MODEL), artifacts.NATIVE_LIBRARY]
            if report.summary.native
            else []
        ),
    }
    names = dict.fromkeys([*(name for name in _PURPOSES if name in available), *available])
    return {name: _PURPOSES.get(name, "") for name in names if name not in on_cards}


def neighbours(report: Report, found: Collection[str] = ()) -> dict[str, str]:
    """Relative links to what a run leaves beside report.html, and to the `found` artifacts."""
    names = [*_REPORTS]
    if report.kind == "optimization":
        names += [artifacts.MODEL, artifacts.FUSED_MODEL, artifacts.PLAN]
        names += [artifacts.RUN_SCRIPT, artifacts.LAYERS_CSV, *found]
        names += [artifacts.NATIVE_MODEL, artifacts.NATIVE_LIBRARY] if report.summary.native else []
        names += [artifacts.ENGINE_SCRIPT] if report.options.get("target") == "tensorrt" else []
    return {name: name for name in names if name != artifacts.REPORT_HTML}


def _with_weights(model: str) -> tuple[str, str]:
    return model, artifacts.weights_of(model)
