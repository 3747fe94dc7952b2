"""Writes the evidence of a run into its output folder."""

import json
import uuid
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
    fields = report.model_dump(
        mode="json", exclude={"graphs": True, "parts": {"__all__": {"graphs"}}}
    )
    # Thousands of steps, which would take a dozen lines each, go on one line in place of a mark.
    lines, everything = {}, [report.graphs, *(part.graphs for part in report.parts)]
    for owner, graphs in zip([fields, *fields["parts"]], everything, strict=True):
        owner["graphs"] = mark = uuid.uuid4().hex
        steps = graphs and graphs.model_dump(mode="json", exclude_defaults=True)
        lines[f'"{mark}"'] = json.dumps(steps, separators=(",", ":"))
    document = json.dumps(fields, indent=2, ensure_ascii=False)
    for mark, line in lines.items():
        document = document.replace(mark, line)
    # A file's name need not be valid Unicode, but JSON must be.
    return document.encode("utf-8", "replace").decode() + "\n"
