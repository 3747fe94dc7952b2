"""A job's options as a flat list, by names such as `gate.min_speedup`."""

from collections.abc import Mapping
from typing import Any

from fusewright.optimizer.options import Options
from fusewright.optimizer.report import Report


def dotted(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that have a value."""
    flat = dict(options)
    if isinstance(flat.get("preprocess"), str):
        flat["preprocess"] = {"preset": flat["preprocess"]}
    for section in ("accuracy", "preprocess", "gate"):
        flat |= {f"{section}.{key}": value for key, value in (flat.pop(section, {}) or {}).items()}
    return {path: value for path, value in flat.items() if value not in (None, [])}


def given_options(report: Report) -> dict[str, Any]:
    """Those that differ from the defaults."""
    defaults = dotted(Options().model_dump(mode="json"))
    return {path: got for path, got in dotted(report.options).items() if got != defaults.get(path)}
