"""The flags of the commands that talk to a server."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusewright.cli import flags

if TYPE_CHECKING:
    from fusewright.cli.session import Session

AsJson = Annotated[bool, Option("--json", help="Print the job, or the error, as JSON.")]
Out = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        parser=flags.path,
        help="Where the models and reports go. Without it, none is downloaded.",
    ),
]
Patience = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        min=0,
        help="How long the server may be away or busy (default 300; 10 if it never answered).",
    ),
]


@dataclass(frozen=True)
class Connecting:
    server: Annotated[
        str | None, Option(metavar="URL", help="The service.  [default: $FUSEWRIGHT_SERVER]")
    ] = None
    patience_s: Patience = None


@dataclass(frozen=True)
class Submitting:
    webhook: Annotated[
        str | None, Option(metavar="URL", help="The server posts there when the job ends.")
    ] = None
    idempotency_key: Annotated[
        str | None,
        Option(metavar="TEXT", help="Run again with the same one, it joins the first job."),
    ] = None
    wait: Annotated[
        bool,
        Option("--wait/--no-wait", help="--no-wait prints the job's id and returns at once."),
    ] = True


@dataclass(frozen=True)
class Waiting:
    timeout_s: Annotated[
        float | None,
        Option(metavar="SECONDS", min=0, help="Stop waiting for the job then, and exit with 1."),
    ] = None
    cancel_on_exit: Annotated[
        bool,
        Option(
            "--cancel-on-exit",
            help="Cancel the job at Ctrl-C, SIGTERM or --timeout-s. By default it goes on.",
        ),
    ] = False


def session(
    connecting: Connecting, as_json: bool, waiting: Waiting | None = None, out: Path | None = None
) -> AbstractContextManager["Session"]:
    """Loads the client only once a command runs, so that --help stays quick."""
    from fusewright.cli.session import open_session

    return open_session(connecting, as_json, waiting or Waiting(), out)
