"""Writes the evidence of a run into its output folder."""

from pathlib import Path

from optimizer import artifacts
from optimizer.report import Report


def write_reports(report: Report, out: Path) -> None:
    """Write every report into `out`."""
    out.mkdir(parents=True, exist_ok=True)
    (out / artifacts.REPORT_JSON).write_text(report.model_dump_json(indent=2) + "\n", "utf-8")
