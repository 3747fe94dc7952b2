"""A finished job on the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from optimizer import artifacts
from optimizer.render import figures
from optimizer.render.text import duration, file_size, printable
from optimizer.report import Report

_MAX_WIDTH = 100
_PURPOSES = {
    artifacts.MODEL: "runs in stock ONNX Runtime",
    artifacts.NATIVE_MODEL: "runs on our kernels",
    artifacts.NATIVE_LIBRARY: "those kernels, for register_custom_ops_library",
    artifacts.FUSED_MODEL: "the lossless float model",
    artifacts.PLAN: "rebuilds the same model, given to --plan",
    artifacts.REPORT_JSON: "every figure",
    artifacts.REPORT_HTML: "the evidence, for a browser",
    artifacts.REPORT_MARKDOWN: "the result, for a pull request",
    artifacts.JUNIT: "the gate, for a CI system",
    artifacts.RUN_SCRIPT: "runs a model from this folder",
}


def print_result(report: Report, out: Path) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _MAX_WIDTH) if console.is_terminal else _MAX_WIDTH
    blocks = [
        _text(report.verdict, "bold"),
        _comparison(report),
        _text(figures.comparison_footnote(report), "dim"),
        _gate(report),
        *_sentences("Warnings", "bold yellow", report.warnings),
        *_sentences("Notes", "bold", report.notes),
    ]
    for block in blocks:
        console.print(block)
        console.print()
    # Unwrapped, so that the path can be copied.
    heading = f"Done in {duration(report.duration_s)}. Files in {out}"
    console.print(_text(heading, "bold"), soft_wrap=True)
    console.print(_files(out))


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def _comparison(report: Report) -> Table:
    names = (figures.ORIGINAL, *figures.delivered_models(report))
    columns = [Column(name, overflow="fold") for name in names]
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
    result, style = ("passed", "bold green") if report.gate.passed else ("FAILED", "bold red")
    heading = _text(f"Gate {result} for {report.gate.artifact}", style)
    checks = _indented_grid(columns=2)
    for row in figures.gate_rows(report):
        outcome = _text("passed", "green") if row.passed else _text("FAILED", "bold red")
        checks.add_row(outcome, _text(f"{row.name}: {row.value}, needs {row.limit}"))
        if row.detail:
            checks.add_row("", _text(row.detail, "dim"))
    return Group(heading, checks)


def _sentences(title: str, style: str, sentences: Sequence[str]) -> list[RenderableType]:
    items = Table.grid(Column(no_wrap=True), Column(overflow="fold"))
    for sentence in sentences:
        items.add_row("  - ", _text(sentence))
    return [Group(_text(title, style), items)] if sentences else []


def _files(out: Path) -> Table:
    files = _indented_grid(columns=3)
    files.columns[1].justify = "right"
    for name in artifacts.ALL:
        if (out / name).is_file():
            purpose = _PURPOSES.get(name, "weights: keep them beside their model")
            files.add_row(name, file_size((out / name).stat().st_size), _text(purpose, "dim"))
    return files


def _indented_grid(columns: int) -> Table:
    folding = (Column(overflow="fold") for _ in range(columns))
    return Table.grid(*folding, padding=(0, 0, 0, 2), pad_edge=True, collapse_padding=False)
