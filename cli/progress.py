"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

from rich import progress as bars
from rich.console import Console
from rich.table import Column
from rich.text import Text

from fusewright.optimizer.process.progress import Progress, ProgressCallback, time_left
from fusewright.optimizer.text import printable


class Display(Protocol):
    can_redraw: bool

    def show(self, stage: str, share: float, message: str | None, left: str = "") -> None:
        """How things stand. On a terminal, the next call replaces it."""

    def say(self, line: str) -> None:
        """A line that stays."""

    def close(self) -> None:
        """Make way for other output. It may be shown again afterwards."""


def open_display() -> Display:
    console = Console(stderr=True)
    # CI systems ask for colour through the environment, but their logs cannot redraw a line.
    return _Bar(console) if sys.stderr.isatty() and console.is_interactive else _Lines()


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    with closing(open_display()) as display:
        started = time.monotonic()

        def show(event: Progress) -> None:
            left = time_left(event.progress, time.monotonic() - started)
            display.show(event.stage, event.progress, event.message, left)

        display.show("start", 0, None)
        yield show


class _Bar:
    can_redraw = True

    def __init__(self, console: Console) -> None:
        message = Column(ratio=1, no_wrap=True, overflow="ellipsis")
        self._bar = bars.Progress(
            bars.TextColumn("{task.description:<9}", style="bold", markup=False),
            bars.BarColumn(bar_width=24, complete_style="cyan"),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[left]}"),
            bars.TextColumn("{task.fields[message]}", "dim", markup=False, table_column=message),
            console=console,
            expand=True,
            transient=True,
            # Each redraw holds the interpreter, and so disturbs the timings that are being taken.
            refresh_per_second=1,
        )
        self._task = self._bar.add_task("start", total=1, message="", left="")

    def show(self, stage: str, share: float, message: str | None, left: str = "") -> None:
        # Rich stops the clock for good at 100%, which an upload reaches before the job starts.
        completed = min(share, 0.999)
        self._bar.update(self._task, description=printable(stage), completed=completed, left=left)
        self._bar.start()
        if message:
            self._bar.update(self._task, message=printable(message), refresh=True)

    def say(self, line: str) -> None:
        self._bar.console.print(Text(printable(line)), soft_wrap=True)

    def close(self) -> None:
        self._bar.stop()


class _Lines:
    can_redraw = False

    def __init__(self) -> None:
        self._started = time.monotonic()

    def show(self, stage: str, share: float, message: str | None, left: str = "") -> None:
        if message:
            self.say(f"{time.monotonic() - self._started:6.1f}s {share:4.0%} {stage:<9} {message}")

    def say(self, line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)

    def close(self) -> None:
        pass
