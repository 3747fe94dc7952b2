"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from optimizer.progress import Progress, ProgressCallback
from optimizer.render.text import printable


def show_progress() -> AbstractContextManager[ProgressCallback]:
    console = Console(stderr=True)
    # CI systems ask for colour through the environment, but their logs cannot redraw a line.
    can_redraw = sys.stderr.isatty() and console.is_interactive
    return _bar(console) if can_redraw else nullcontext(_lines())


@contextmanager
def _bar(console: Console) -> Iterator[ProgressCallback]:
    message = Column(ratio=1, no_wrap=True, overflow="ellipsis")
    bar = bars.Progress(
        bars.TextColumn("{task.description:<9}", style="bold", markup=False),
        bars.BarColumn(bar_width=24, complete_style="cyan"),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[message]}", "dim", markup=False, table_column=message),
        console=console,
        expand=True,
        transient=True,
        # Each redraw holds the interpreter, and so disturbs the timings that are being taken.
        refresh_per_second=1,
    )
    task = bar.add_task("start", total=1, message="")

    def update(event: Progress) -> None:
        bar.update(task, description=event.stage.value, completed=event.progress)
        if event.message:
            bar.update(task, message=printable(event.message), refresh=True)

    with bar:
        yield update


def _lines() -> ProgressCallback:
    started = time.monotonic()

    def write(event: Progress) -> None:
        if event.message:
            place = f"{time.monotonic() - started:6.1f}s {event.progress:4.0%} {event.stage:<9}"
            print(place, printable(event.message), file=sys.stderr, flush=True)

    return write
