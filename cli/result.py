"""A finished job on the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render import figures
from fusewright.optimizer.reporting.render.checks import LOUD, gate_heading, gate_rows
from fusewright.optimizer.reporting.render.files import PURPOSES, purposes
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
        *([_text(report.workload)] if report.workload else []),
        *_sentences("Caution", "bold yellow", report.cautions),
        *_sentences("What held it back", "bold", figures.held_back(report)),
        _comparison(report),
        _text(f"{figures.timed_at(report)} {figures.comparison_footnote(report)}".lstrip(), "dim"),
        *_parts(report),
        _gate(report),
        *_transcripts(report),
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
        names = artifacts.REPORTS if is_comparison else written
        print_files(f"{done} Files in {out}", out, names, purposes(report))


def print_files(
    heading: str, out: Path, names: Sequence[str], uses: Mapping[str, str] = PURPOSES
) -> None:
    files = _indented_grid(columns=3)
    files.columns[1].justify = "right"
    for name in names:
        if (out / name).is_file():
            size = file_size((out / name).stat().st_size)
            files.add_row(_text(name), size, _text(uses.get(name, ""), "dim"))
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
    table = _table(["", *figures.column_names(report)], figures.comparison(report).items())
    table.rows[0].style = "bold"
    return table


def _parts(report: Report) -> list[Table]:
    return [_table(["Part", *figures.PART_COLUMNS], figures.parts(report))] if report.parts else []


def _transcripts(report: Report) -> list[RenderableType]:
    lines = _indented_grid(columns=3)
    for sample, model, words in figures.transcript_rows(report):
        lines.add_row(_text(sample), _text(model, "dim"), _text(words))
    return [Group(_text("Transcripts that differ most", "bold"), lines)] if lines.rows else []


def _table(headings: list[str], rows: Iterable[tuple[str, list[figures.Figure]]]) -> Table:
    table = Table(
        *(Column(heading, overflow="fold") for heading in headings),
        box=box.SIMPLE,
        border_style="dim",
        show_edge=False,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    for label, row in rows:
        table.add_row(_text(label), *map(_figure, row))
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
