"""Writes the evidence of a run into its output folder."""

import json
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
    names = artifacts.of_a_run(report.files, bool(report.parts))
    found = [name for name in names if (out / name).is_file()]
    texts = {
        artifacts.REPORT_JSON: render_json(report),
        artifacts.REPORT_HTML: render_html(report, neighbours(report, found)),
        artifacts.REPORT_MARKDOWN: render_markdown(report),
        artifacts.JUNIT: render_junit(report),
    }
    if report.kind == "optimization":
        script = resources.files(__package__) / artifacts.RUN_SCRIPT
        texts[artifacts.LAYERS_CSV] = render_layers_csv(report)
        texts[artifacts.RUN_SCRIPT] = script.read_text("utf-8")
    out.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (out / name).write_bytes(text.encode())


def render_json(report: Report) -> str:
    fields = report.model_dump(mode="json", exclude={"graphs"})
    document = json.dumps(fields, indent=2, ensure_ascii=False).removesuffix("\n}")
    # Thousands of steps, which would take a dozen lines each, go on one line at the end.
    graphs = report.graphs and report.graphs.model_dump(mode="json", exclude_defaults=True)
    document += f',\n  "graphs": {json.dumps(graphs, separators=(",", ":"))}\n}}'
    # A file's name need not be valid Unicode, but JSON must be.
    return document.encode("utf-8", "replace").decode() + "\n"
