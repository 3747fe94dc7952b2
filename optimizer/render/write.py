"""Writes the evidence of a run into its output folder."""

import json
from importlib import resources
from pathlib import Path

from optimizer import artifacts
from optimizer.render.junit import render_junit
from optimizer.render.markdown import render_markdown
from optimizer.render.page import render_html
from optimizer.report import Report


def write_reports(report: Report, out: Path) -> None:
    """Write the report in every format into `out`, with the script that runs the models."""
    renderers = {
        artifacts.REPORT_JSON: render_json,
        artifacts.REPORT_HTML: render_html,
        artifacts.REPORT_MARKDOWN: render_markdown,
        artifacts.JUNIT: render_junit,
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, render in renderers.items():
        (out / name).write_text(render(report), "utf-8")
    script = resources.files("optimizer.render") / artifacts.RUN_SCRIPT
    (out / artifacts.RUN_SCRIPT).write_bytes(script.read_bytes())


def render_json(report: Report) -> str:
    document = json.dumps(report.model_dump(mode="json"), indent=2, ensure_ascii=False)
    # A file's name need not be valid Unicode, but JSON must be.
    return document.encode("utf-8", "replace").decode() + "\n"
