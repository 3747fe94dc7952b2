"""`layers.csv`: the table of layers, for a spreadsheet."""

import csv
import io

from fusewright.optimizer.report import MAX_DB, Report
from fusewright.optimizer.text import RUINED, printable

_COLUMNS = (
    "name",
    "op",
    "precision",
    "before_ms",
    "after_ms",
    "sqnr_db",
    "sensitivity_db",
    "reason",
    "before_bytes",
    "after_bytes",
    "part",
)
# Spreadsheets also take the full-width forms for the start of a formula.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def render_layers_csv(report: Report) -> str:
    """A figure that was not measured is an empty cell."""
    text = io.StringIO()
    # All text is quoted, or a spreadsheet that splits at semicolons would find cells in a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(("position", *_COLUMNS))
    for position, layer in enumerate(report.layers, start=1):
        writer.writerow((position, *(_cell(getattr(layer, column)) for column in _COLUMNS)))
    return text.getvalue()


def _cell(value: str | float | None) -> str | float:
    if value == -MAX_DB:
        return RUINED
    if not isinstance(value, str):
        return "" if value is None else round(value, 6)
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
