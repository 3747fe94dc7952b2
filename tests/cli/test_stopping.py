"""The real command, stopped in the middle of a call that Python cannot interrupt."""

import json
import signal
import sys
from pathlib import Path

import pytest

from testbed.processes import Command, is_alive
from testbed.waiting import eventually

# The pipeline starts as the real one does. ctypes.PyDLL keeps the interpreter's lock.
PROGRAM = """
import ctypes, os, signal, subprocess, tempfile, time
from fusewright import optimizer
from fusewright.cli.main import main
from fusewright.optimizer.process.output import staged

def job(*files, **_):
    with staged(files[-1]) as folder, tempfile.TemporaryDirectory():
        (folder / "model.onnx").touch()
        helper = subprocess.Popen(["sleep", "600"])
        if os.environ["WAY"] == "crash":
            helper.kill()
            signal.raise_signal(signal.SIGSEGV)
        if os.environ["WAY"] == "stuck":
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print(f"pids {os.getpid()} {helper.pid}.", flush=True)
        ctypes.PyDLL(None).sleep(600) if os.environ["WAY"] == "stuck" else time.sleep(600)

optimizer.optimize = optimizer.compare = job
main()
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "tmp").mkdir()
    program = (sys.executable, "-c", PROGRAM)
    return lambda way, words: Command(
        tmp_path, *words.split(), "--out", "out", program=program, WAY=way, TMPDIR=f"{tmp_path}/tmp"
    )


def left_in(folder):
    return [path.name for path in Path(folder).rglob("*") if not path.name.startswith("output-")]


@pytest.mark.parametrize(
    ("way", "words", "stop"),
    [
        ("stuck", "optimize a", signal.SIGINT),
        ("stuck", "compare a b --evaluation c", signal.SIGTERM),
        ("waiting", "optimize a", signal.SIGTERM),
        ("waiting", "compare a b --evaluation c", signal.SIGINT),
    ],
)
def test_a_signal_stops_the_job_and_leaves_nothing(way, words, stop, start, tmp_path):
    with start(way, words) as command:
        pids = command.announced(r"(?<=pids )[\d ]+(?=\.)").split()
        # A terminal signals the whole group, and `kill` the one process.
        command.stop(stop) if stop == signal.SIGINT else command.process.send_signal(stop)
        assert command.process.wait(60) == 130
    assert command.output.splitlines()[1:] == ["Interrupted."]
    assert left_in(tmp_path) == ["tmp"]
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_crash_is_named_and_keeps_what_the_folder_held(start, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine").touch()
    with start("crash", "optimize a --json") as command:
        assert command.process.wait(60) == 1
    error = json.loads(command.output.splitlines()[0])["error"]
    assert error["code"] == "crashed"
    assert "Segmentation fault" in error["message"]
    assert sorted(left_in(tmp_path)) == ["mine", "out", "tmp"]
