"""Tells a folder of ours from one of the user's. Light, so that the client can import it."""

import json
from pathlib import Path

from optimizer import artifacts


def holds_a_run(folder: Path, kind: str = "optimization") -> bool:
    """Whether the files that a job of this kind would replace there are an earlier job's.

    Other tools write a report.json too, and a comparison's folder may hold the user's models.
    """
    try:
        report = json.loads((folder / artifacts.REPORT_JSON).read_bytes())
    except (OSError, ValueError):
        return False
    if not isinstance(report, dict) or not report.keys() >= {"schema_version", "summary", "gate"}:
        return False
    return kind == "comparison" or report.get("kind") != "comparison"
