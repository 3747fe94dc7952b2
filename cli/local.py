"""What the commands that run a job in this process have in common."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from fusewright import _install
from fusewright.cli.exits import ExitCode, fail

if TYPE_CHECKING:
    from fusewright.optimizer.report import Report

OWNS_THE_PROCESS = object()
"""The context's object, unless another program calls the command and must not be forked."""


def conclude(report: "Report", out: Path, as_json: bool) -> None:
    from fusewright.cli.result import print_result
    from fusewright.optimizer.reporting.render.write import render_json

    if as_json:
        typer.echo(render_json(report).encode(), nl=False)
    else:
        print_result(report, out)
    if not report.gate.passed:
        raise typer.Exit(ExitCode.GATE_FAILED)


@contextmanager
def running_a_job(context: typer.Context, as_json: bool, out: Path) -> Iterator[None]:
    """Failures become exits. Only an unforeseen fault of ours shows its traceback."""
    from fusewright.optimizer.errors import BadInputError, ErrorCode, OptimizerError, is_full_disk
    from fusewright.optimizer.text import printable_traceback

    def end(code: ErrorCode, message: str, exit_code: ExitCode) -> NoReturn:
        _withdraw_earlier_verdict(out)
        if as_json:
            typer.echo(json.dumps({"error": {"code": code, "message": message}}))
        fail(message, exit_code)

    if not _install.is_full():
        remote = "Or send the job to a server, with `submit` or `compare --server`."
        problem = _install.lacks("A job on this machine")
        end(ErrorCode.INVALID_OPTIONS, f"{problem} {remote}", ExitCode.BAD_INPUT)
    from fusewright.cli.stopping import go_on_in_a_fork

    try:
        if context.obj is OWNS_THE_PROCESS:
            go_on_in_a_fork(out)
            _keep_warnings_to_one_line()
        yield
    except BadInputError as error:
        end(error.code, str(error), ExitCode.BAD_INPUT)
    except OptimizerError as error:
        end(error.code, str(error), ExitCode.FAILED)
    except MemoryError:
        advice = "The job ran out of memory. Free some, or send smaller samples."
        end(ErrorCode.OUT_OF_MEMORY, advice, ExitCode.FAILED)
    except OSError as error:
        cause = f"A file could not be read or written: {error}"
        if is_full_disk(error):
            cause = f"{error.strerror}: the disk of {out} or of TMPDIR is full. Free some."
        end(ErrorCode.INTERNAL, cause, ExitCode.FAILED)
    except Exception as error:
        typer.echo(printable_traceback(error), err=True)
        fault = f"Fusewright hit a fault of its own ({type(error).__name__}: {error!s:.500})."
        end(ErrorCode.INTERNAL, f"{fault} Please report it with its traceback.", ExitCode.FAILED)
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        if context.obj is OWNS_THE_PROCESS:
            os._exit(ExitCode.INTERRUPTED)  # An orderly exit would wait for the job's threads.
        raise typer.Exit(ExitCode.INTERRUPTED) from None


def _keep_warnings_to_one_line() -> None:
    """Those of the libraries quote a model's names as they are."""
    from fusewright.optimizer.text import printable

    class OneLine(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return printable(super().format(record).rstrip())

    handler = logging.StreamHandler()
    handler.setFormatter(OneLine())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)


def _withdraw_earlier_verdict(out: Path) -> None:
    """A pipeline publishes these two however the command ends. The earlier models stay."""
    from fusewright.optimizer.artifacts import JUNIT, REPORT_MARKDOWN, holds_a_run

    with suppress(OSError):
        for name in (JUNIT, REPORT_MARKDOWN) if holds_a_run(out, "comparison") else ():
            (out / name).unlink(missing_ok=True)
