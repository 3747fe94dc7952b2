"""A finished job on the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render import figures
from fusewright.optimizer.reporting.render.checks import LOUD, gate_heading, gate_rows
from fusewright.optimizer.reporting.render.files import PURPOSES
from fusewright.optimizer.text import duration, file_size, printable

_MAX_WIDTH = 100
_STYLES = {"passed": "green", "inconclusive": "bold yellow", "failed": "bold red"}


def print_result(report: Report, out: Path | None) -> None:
    """`out` is where its files lie, if they are on this machine."""
    console = _console()
    is_comparison = report.kind == "comparison"
    subject = [_text(figures.subject(report))] if is_comparison else []
    blocks = [
        Group(*subject, _text(report.verdict, "bold")),
        *_sentences("Caution", "bold yellow", report.cautions),
        _comparison(report),
        _text(f"{figures.timed_at(report)} {figures.comparison_footnote(report)}".lstrip(), "dim"),
        _gate(report),
        *_sentences("Warnings", "bold yellow", figures.other_warnings(report)),
        *_sentences("Notes", "bold", report.notes),
    ]
    for block in blocks:
        console.print(block)
        console.print()
    done = f"Done in {duration(report.duration_s)}."
    if out is None:
        console.print(_text(done, "bold"))
    else:
        # A comparison's folder may hold its models, or those of an earlier job.
        written = artifacts.of_a_run(report.files, bool(report.parts))
        print_files(f"{done} Files in {out}", out, artifacts.REPORTS if is_comparison else written)


def print_files(heading: str, out: Path, names: Sequence[str]) -> None:
    files = _indented_grid(columns=3)
    files.columns[1].justify = "right"
    for name in names:
        if (out / name).is_file():
            size = file_size((out / name).stat().st_size)
            files.add_row(_text(name), size, _text(PURPOSES.get(name, ""), "dim"))
    # Unwrapped, so that the path can be copied.
    _console().print(_text(heading, "bold"), soft_wrap=True)
    _console().print(files)


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _MAX_WIDTH) if console.is_terminal else _MAX_WIDTH
    return console


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def _comparison(report: Report) -> Table:
    columns = [Column(name, overflow="fold") for name in figures.column_names(report)]
    table = Table(
        Column(overflow="fold"),
        *columns,
        box=box.SIMPLE,
        border_style="dim",
        show_edge=False,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    for index, (label, row) in enumerate(figures.comparison(report).items()):
        table.add_row(_text(label), *map(_figure, row), style="" if index else "bold")
    return table


def _figure(figure: figures.Figure) -> Text:
    return Text.assemble(figure.value, (f" ({figure.detail})" if figure.detail else "", "dim"))


def _gate(report: Report) -> RenderableType:
    verdict = report.gate.verdict
    heading = _text(f"Gate {LOUD[verdict]} {gate_heading(report)}", f"bold {_STYLES[verdict]}")
    checks = _indented_grid(columns=2)
    for row in gate_rows(report):
        outcome = _text(LOUD[row.verdict], _STYLES[row.verdict])
        checks.add_row(outcome, _text(f"{row.name}: {row.value}, needs {row.limit}"))
        if row.detail:
            checks.add_row("", _text(row.detail, "dim"))
    return Group(heading, checks)


def _sentences(title: str, style: str, sentences: Sequence[str]) -> list[RenderableType]:
    items = Table.grid(Column(no_wrap=True), Column(overflow="fold"))
    for sentence in sentences:
        items.add_row("  - ", _text(sentence))
    return [Group(_text(title, style), items)] if sentences else []


def _indented_grid(columns: int) -> Table:
    folding = (Column(overflow="fold") for _ in range(columns))
    return Table.grid(*folding, padding=(0, 0, 0, 2), pad_edge=True, collapse_padding=False)
