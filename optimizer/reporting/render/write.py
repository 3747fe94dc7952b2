"""Writes the evidence of a run into its output folder."""

import json
from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import Path

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render.files import neighbours
from fusewright.optimizer.reporting.render.junit import render_junit
from fusewright.optimizer.reporting.render.layers_csv import render_layers_csv
from fusewright.optimizer.reporting.render.markdown import render_markdown
from fusewright.optimizer.reporting.render.page import render_html


def write_reports(report: Report, out: Path) -> None:
    """Write the report in every format into `out`, with the script that runs the models."""
    found = [name for name in artifacts.ALL if (out / name).is_file()]
    renderers: dict[str, Callable[[Report], str]] = {
        artifacts.REPORT_JSON: render_json,
        artifacts.REPORT_HTML: partial(render_html, urls=neighbours(report, found)),
        artifacts.REPORT_MARKDOWN: render_markdown,
        artifacts.JUNIT: render_junit,
    }
    if report.kind == "optimization":
        renderers[artifacts.LAYERS_CSV] = render_layers_csv
        renderers[artifacts.RUN_SCRIPT] = _run_script
    texts = {name: render(report) for name, render in renderers.items()}
    out.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (out / name).write_bytes(text.encode())


def _run_script(_report: Report) -> str:
    return (resources.files(__package__) / artifacts.RUN_SCRIPT).read_text("utf-8")


def render_json(report: Report) -> str:
    fields = report.model_dump(mode="json", exclude={"graphs"})
    document = json.dumps(fields, indent=2, ensure_ascii=False).removesuffix("\n}")
    # Thousands of steps, which would take a dozen lines each, go on one line at the end.
    graphs = report.graphs and report.graphs.model_dump(mode="json", exclude_defaults=True)
    document += f',\n  "graphs": {json.dumps(graphs, separators=(",", ":"))}\n}}'
    # A file's name need not be valid Unicode, but JSON must be.
    return document.encode("utf-8", "replace").decode() + "\n"
