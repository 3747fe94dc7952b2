import io
import sys

from fusewright.cli.progress import show_progress
from fusewright.optimizer.process.progress import Progress, Stage

EVENTS = [
    Progress(stage=Stage.FUSE, progress=0.05, message="Folding [/red]\x1b[2J"),
    Progress(stage=Stage.FUSE, progress=0.07),
    Progress(stage=Stage.MEASURE, progress=0.7, message="Timing"),
]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_on(stream, monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "100", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "stderr", stream)
    with show_progress() as on_progress:
        for event in EVENTS:
            on_progress(event)
    return stream.getvalue()


def test_a_log_gets_a_plain_line_for_each_message(monkeypatch):
    lines = shown_on(io.StringIO(), monkeypatch).splitlines()

    assert [line.split()[1:] for line in lines] == [
        ["5%", "fuse", "Folding", r"[/red]\x1b[2J"],
        ["70%", "measure", "Timing"],
    ]


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    shown = shown_on(Terminal(), monkeypatch)

    assert all(part in shown for part in ("━", "70%", "measure", r"Folding [/red]\x1b[2J"))
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
