"""How a command ends. Pipelines depend on these codes."""

from enum import IntEnum
from typing import NoReturn

import typer

from fusewright import _install


class ExitCode(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    GATE_FAILED = 3
    INTERRUPTED = 130


def fail(message: str, code: ExitCode, *advice: str) -> NoReturn:
    from fusewright.optimizer.text import printable

    typer.echo("Error: " + "\n  ".join(map(printable, (message, *advice))), err=True)
    raise typer.Exit(code)


def require_full_install(command: str) -> None:
    if not _install.is_full():
        fail(_install.lacks(f"`fusewright {command}`"), ExitCode.BAD_INPUT)
