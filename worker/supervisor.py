"""Runs a job's child process to its end, whatever it does."""

import ctypes
import os
import signal
import site
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.process.child import (
    ChildRequest,
    Failed,
    Succeeded,
    crashed,
    out_of_memory,
    reads_as_out_of_memory,
)
from fusewright.optimizer.process.runtime_versions import FOLDER_VARIABLE, runtimes_folder
from fusewright.worker.heartbeat import Heartbeat
from fusewright.worker.memory import MemoryGauge
from fusewright.worker.output import Output
from fusewright.worker.scratch import Scratch

# -P keeps the working folder off the import path.
CHILD_COMMAND = (sys.executable, "-P", "-m", "fusewright.optimizer")
# All that a child inherits. A list of what to withhold would miss the next kind of credential.
_INHERITED = (
    "CUDA_VISIBLE_DEVICES",
    "FUSEWRIGHT_ISA",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS",
    "PATH",
    "PYTHONHOME",
    "PYTHONPATH",
    "RAYON_NUM_THREADS",
    "TZ",
)
# A job can fill some 100 MB in this time, by which it may overshoot its cap.
_POLL_S = 0.02
_DRAIN_S = 5
_PR_SET_DUMPABLE = 4


def supervise(
    request: ChildRequest,
    scratch: Scratch,
    heartbeat: Heartbeat,
    *,
    timeout_s: float,
    should_stop: Callable[[], bool],
    command: Sequence[str],
) -> Succeeded | Failed | None:
    """None if it was stopped. No process that it started outlives this call."""
    deadline = time.monotonic() + timeout_s
    output = Output(heartbeat, scratch.hide_paths)
    # The child dies with the *thread* that starts it, so this one also waits for it.
    child = _start(command, request, scratch)
    readers = [
        threading.Thread(target=output.read_messages, args=[child.stdout], daemon=True),
        threading.Thread(target=output.read_log, args=[child.stderr], daemon=True),
    ]
    try:
        for reader in readers:
            reader.start()
        memory, is_over_the_cap = MemoryGauge(child.pid), False
        while child.poll() is None and not should_stop() and time.monotonic() < deadline:
            if is_over_the_cap := memory.read_mb() > request.memory_mb:
                break
            time.sleep(_POLL_S)
        exit_status = child.returncode
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    for reader in readers:
        reader.join(_DRAIN_S)

    if output.ending is not None:
        return output.ending
    if should_stop():
        return None
    if is_over_the_cap:
        return out_of_memory(request.memory_mb)
    if exit_status is None:
        return _timed_out(timeout_s)
    if reads_as_out_of_memory("\n".join(output.last_lines)):
        return out_of_memory(request.memory_mb)
    return Failed(code=ErrorCode.CRASHED, message=crashed(exit_status))


def hide_from_children() -> None:
    """Without this, a child could read our environment and memory in /proc, credentials too."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def _start(
    command: Sequence[str], request: ChildRequest, scratch: Scratch
) -> subprocess.Popen[bytes]:
    request_file = scratch.root / "request.json"
    request_file.write_text(request.model_dump_json(), encoding="utf-8")
    with request_file.open("rb") as standard_input:
        return subprocess.Popen(
            command,
            stdin=standard_input,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=scratch.root,
            env=child_environment(scratch.temp),
            start_new_session=True,
        )


def child_environment(home: Path) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        FOLDER_VARIABLE: str(runtimes_folder()),
        "HOME": str(home),
        "TMPDIR": str(home),
        # `pip install --user` puts us under the real home.
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
    }


def _timed_out(timeout_s: float) -> Failed:
    return Failed(
        code=ErrorCode.TIMEOUT,
        message=f"The job passed the server's deadline of {timeout_s:g} s. Send fewer or smaller "
        "samples, or raise FUSEWRIGHT_JOB_TIMEOUT_S on the worker.",
    )
