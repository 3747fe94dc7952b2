"""What the commands that run a job in this process have in common."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from cli.exits import ExitCode, fail

if TYPE_CHECKING:
    from optimizer.report import Report


def conclude(report: "Report", out: Path, as_json: bool) -> None:
    from cli.result import print_result
    from optimizer.render.write import render_json

    if as_json:
        typer.echo(render_json(report).encode(), nl=False)
    else:
        print_result(report, out)
    if not report.gate.passed:
        raise typer.Exit(ExitCode.GATE_FAILED)


@contextmanager
def failures_as_exits(as_json: bool, out: Path) -> Iterator[None]:
    """Only an unforeseen fault of ours shows its traceback, for the bug report."""
    from optimizer.errors import BadInputError, ErrorCode, OptimizerError

    def end(code: ErrorCode, message: str, exit_code: ExitCode) -> NoReturn:
        _withdraw_earlier_verdict(out)
        if as_json:
            typer.echo(json.dumps({"error": {"code": code, "message": message}}))
        fail(message, exit_code)

    try:
        yield
    except BadInputError as error:
        end(error.code, str(error), ExitCode.BAD_INPUT)
    except OptimizerError as error:
        end(error.code, str(error), ExitCode.FAILED)
    except MemoryError:
        advice = "The job ran out of memory. Free some, or send smaller samples."
        end(ErrorCode.OUT_OF_MEMORY, advice, ExitCode.FAILED)
    except OSError as error:
        end(ErrorCode.INTERNAL, f"A file could not be read or written: {error}", ExitCode.FAILED)
    except Exception as error:
        traceback.print_exception(error)
        fault = f"Fusewright hit a fault of its own ({type(error).__name__}: {error!s:.500})."
        end(ErrorCode.INTERNAL, f"{fault} Please report it with its traceback.", ExitCode.FAILED)
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(ExitCode.INTERRUPTED) from None


def _withdraw_earlier_verdict(out: Path) -> None:
    """A pipeline publishes these two however the command ends. The earlier models stay."""
    from optimizer.artifacts import JUNIT, REPORT_MARKDOWN
    from optimizer.earlier_run import holds_a_run

    with suppress(OSError):
        for name in (JUNIT, REPORT_MARKDOWN) if holds_a_run(out, "comparison") else ():
            (out / name).unlink(missing_ok=True)
