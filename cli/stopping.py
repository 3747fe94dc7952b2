"""Makes a local job stoppable at any moment, by running it in a fork that this process minds.

Python handles a signal only between its own steps, and one call into a runtime can take minutes.
"""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from fusewright.optimizer.errors import CrashedError
from fusewright.optimizer.process.child import crashed, die_with_parent
from fusewright.optimizer.process.output import remove_unfinished

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# For the job to unwind by itself, before it is killed.
_GRACE_S = 2
_SHOW_CURSOR = "\x1b[?25h"


def go_on_in_a_fork(out: Path) -> None:
    """Returns only in the fork. Call before any thread starts.

    This process waits, clears away what the fork left, and raises SystemExit with its status,
    or KeyboardInterrupt or CrashedError.
    """
    # What `nohup` or a shell's `&` ignores stays ignored.
    stops = {each for each in _STOPS if signal.getsignal(each) != signal.SIG_IGN}
    awaited = {*stops, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    is_new, minder = not os.path.lexists(out), os.getpid()
    scratch = tempfile.mkdtemp(prefix="fusewright-")
    if (job := os.fork()) == 0:
        die_with_parent(minder, signal.SIGKILL)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        for each in stops:
            signal.signal(each, _interrupt_once)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    try:
        status = _wait_for(psutil.Process(job), awaited)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        remove_unfinished(out, job, is_new)
    if status is not None and status >= 0:
        raise SystemExit(status)
    if sys.stderr.isatty():
        print(_SHOW_CURSOR, file=sys.stderr)  # The progress bar had hidden it.
    raise KeyboardInterrupt if status is None else CrashedError(crashed(status))


def _interrupt_once(*_: object) -> None:
    """Ctrl-C comes twice, from the terminal and from the minder."""
    for each in _STOPS:
        signal.signal(each, lambda *_: None)
    raise KeyboardInterrupt


def _wait_for(job: psutil.Process, signals: set[signal.Signals]) -> int | None:
    """Its exit status, which is negative for a signal. None if it had to be killed."""
    while (received := signal.sigwait(signals)) == signal.SIGCHLD:
        with suppress(psutil.TimeoutExpired):
            return job.wait(0)
    family = [job, *job.children(recursive=True)]
    job.send_signal(received)
    try:
        status = job.wait(_GRACE_S)
    except psutil.TimeoutExpired:
        family += job.children(recursive=True)
        status = None
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    job.wait()
    return status if status is not None and status >= 0 else None
