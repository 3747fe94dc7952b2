"""A job's child process, and what it says to the worker.

The worker writes a `ChildRequest` to the child's standard input and reads one JSON message a line
from its standard output. Standard error is the job's log. This module needs only pydantic, so
that the worker can import it.
"""

import ctypes
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TextIO

from pydantic import BaseModel, Field, TypeAdapter

from fusewright import optimizer
from fusewright.optimizer.errors import (
    BadInputError,
    ErrorCode,
    GpuOutOfMemoryError,
    OptimizerError,
    OutOfMemoryError,
    is_full_disk,
)
from fusewright.optimizer.process.progress import Progress
from fusewright.optimizer.process.runtime_versions import select_runtime
from fusewright.optimizer.process.timing_lock import TIMING_LOCK
from fusewright.optimizer.text import printable_traceback

_PR_SET_PDEATHSIG = 1
# An error may quote a name of any length, and the worker reads no message of over a megabyte.
_MAX_ERROR_CHARACTERS = 10_000
# How native libraries say that an allocation failed, since they raise no MemoryError.
_OUT_OF_MEMORY_SIGNS = (
    "bad_alloc",
    "cannot allocate memory",
    "failed to allocate memory",
    "failed to map segment",
    "memory allocation",
    "memoryerror",
)


class ChildRequest(BaseModel, frozen=True):
    model: Path
    out: Path
    calibration: Path | None = None
    evaluation: Path | None = None
    plan: Path | None = None
    baseline: Path | None = None
    """The folder that holds the models of the gate's `baseline_job`."""
    candidate: Path | None = None
    """If set, the job is a comparison: it judges this model against `model`."""
    options: dict[str, Any]
    memory_mb: int
    parent_pid: int
    timing_lock: Path | None = None
    deadline_s: float | None = None
    """How long after its start the worker stops the child."""


class Progressed(Progress, frozen=True):
    type: Literal["progress"] = "progress"


class Succeeded(BaseModel, frozen=True):
    """The artifacts are complete, in the request's `out` folder."""

    type: Literal["succeeded"] = "succeeded"


class Failed(BaseModel, frozen=True):
    type: Literal["failed"] = "failed"
    code: ErrorCode
    message: str


Message = Progressed | Succeeded | Failed
MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def main(load_pipeline: Callable[[], Callable[..., object]]) -> int:
    """Serve one request. `load_pipeline` imports and returns `optimize`."""
    started = time.monotonic()
    request = ChildRequest.model_validate_json(sys.stdin.buffer.read())
    die_with_parent(request.parent_pid, signal.SIGKILL)
    channel = _take_standard_output()
    if request.timing_lock:
        TIMING_LOCK.share(request.timing_lock)

    def send(message: Message) -> None:
        print(message.model_dump_json(), file=channel, flush=True)

    _yield_to_the_worker()
    try:
        select_runtime(request.options.get("runtime_version"))
        run: Callable[..., object]
        if request.candidate:
            run = partial(optimizer.compare, request.model, request.candidate, request.out)
        else:
            files = request.model_dump(include={"calibration", "plan", "baseline"})
            run = partial(load_pipeline(), request.model, request.out, **files)
        if request.deadline_s:
            run = partial(run, deadline_s=request.deadline_s - (time.monotonic() - started))
        run(
            evaluation=request.evaluation,
            options=request.options,
            on_progress=lambda progress: send(Progressed(**progress.model_dump())),
        )
    except Exception as error:
        send(_describe(error, request.memory_mb))
        return 1
    send(Succeeded())
    return 0


def die_with_parent(parent_pid: int, signal_number: signal.Signals) -> None:
    """Have this process signalled when its parent ends, even by SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os.kill(os.getpid(), signal_number)

    # The kernel's way works even while native code holds the GIL, but only from now on.
    armed = (
        sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal_number) == 0
    )
    if os.getppid() != parent_pid:
        os.kill(os.getpid(), signal_number)
    if not armed:
        threading.Thread(target=watch, daemon=True).start()


def reads_as_out_of_memory(text: str) -> bool:
    return any(sign in text.lower() for sign in _OUT_OF_MEMORY_SIGNS)


def out_of_memory(memory_mb: int) -> Failed:
    return Failed(
        code=ErrorCode.OUT_OF_MEMORY,
        message=f"The job needs more than its {memory_mb} MB of memory. Send a smaller model or "
        "smaller samples, or raise FUSEWRIGHT_JOB_MEMORY_MB on the worker.",
    )


def crashed(exit_status: int) -> str:
    cause = f"exited with status {exit_status} and no result"
    if exit_status < 0:
        cause = f"was ended by signal {-exit_status} ({signal.strsignal(-exit_status)})"
    advice = "Its log has what it last wrote."
    if exit_status == -signal.SIGKILL:
        advice = "The system does that when it runs short of memory; free some and retry the job."
    return f"The job's process {cause}. {advice}"


def _take_standard_output() -> TextIO:
    """Keep standard output for messages, and send whatever else prints there to the log."""
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return channel


def _yield_to_the_worker() -> None:
    """Leave no core dump on its disk, and be the one to go where memory runs out before the cap."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _describe(error: Exception, memory_mb: int) -> Failed:
    text = str(error)[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()
    if isinstance(error, BadInputError):
        return Failed(code=error.code, message=text)
    print(printable_traceback(error), file=sys.stderr)
    if isinstance(error, GpuOutOfMemoryError):
        return Failed(code=error.code, message=text)
    if isinstance(error, MemoryError | OutOfMemoryError) or reads_as_out_of_memory(text):
        return out_of_memory(memory_mb)
    if is_full_disk(error):
        advice = "The worker's disk is full. Free some, and retry the job."
        return Failed(code=ErrorCode.INTERNAL, message=advice)
    if isinstance(error, OptimizerError):
        return Failed(code=error.code, message=text)
    return Failed(
        code=ErrorCode.INTERNAL,
        message=f"Fusewright hit a fault of its own ({type(error).__name__}: {text:.500}). "
        "The job's log has the traceback; please report it.",
    )
