"""The `fusewright` command. Each subcommand imports its heavy parts only when it runs."""

import io
import sys
from typing import Annotated

import typer

from fusewright import _install
from fusewright.cli.compare import compare
from fusewright.cli.example import example
from fusewright.cli.jobs import jobs
from fusewright.cli.keys import keys
from fusewright.cli.local import OWNS_THE_PROCESS
from fusewright.cli.migrate import migrate
from fusewright.cli.optimize import optimize
from fusewright.cli.runtimes import runtimes
from fusewright.cli.serve import serve
from fusewright.cli.submit import submit
from fusewright.cli.worker import worker

app = typer.Typer(
    name="fusewright",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (optimize, submit, compare, example, serve, worker, migrate):
    app.command()(command)
app.add_typer(jobs)
app.add_typer(keys)
app.add_typer(runtimes)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fusewright {_install.version()}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Get the fastest version of an ONNX model that meets your accuracy budget."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale cannot encode must not turn a finished job into a failure.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="fusewright", obj=OWNS_THE_PROCESS)
