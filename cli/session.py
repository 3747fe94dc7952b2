"""A command's time with a server: its client, its output, and each way in which it can end."""

import json
import shlex
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from fusewright.cli.exits import ExitCode, fail
from fusewright.cli.job_text import gate_of
from fusewright.cli.narrator import Narrator
from fusewright.cli.result import print_files, print_result
from fusewright.client import Client, Job, errors
from fusewright.optimizer.artifacts import REPORT_JSON, as_saved
from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.report import Report
from fusewright.optimizer.text import printable

if TYPE_CHECKING:
    from fusewright.cli.remote import Connecting, Waiting

_BAD_INPUT_CODES = {kind.code for kind in BadInputError.__subclasses__()}
_USAGE_ERRORS = (
    errors.InputError,
    errors.AuthError,
    errors.NotFoundError,
    errors.ConflictError,
    errors.RefusedError,
)
# CI systems kill a cancelled step a few seconds after they signal it.
_CANCEL_S = 3


@dataclass(frozen=True)
class Session:
    client: Client
    narrator: Narrator
    connecting: "Connecting"
    as_json: bool
    out: Path | None

    def conclude(self, job: Job, *, has_waited: bool = True) -> None:
        """Print how a job stands, and exit with the code for that."""
        self.narrator.close()
        if self.as_json:
            print_json(job.document)
        elif has_waited:
            self.print_result(job)
        else:
            typer.echo(printable(job.id))
        if not has_waited:
            typer.echo(f"Wait for it with: {self.command('wait', job.id)}", err=True)
            return
        if self.out is None and not self.as_json:
            download = self.command("download", job.id, "--out", "DIR")
            typer.echo(f"Get its files with: {download}", err=True)
        if not job.passed:
            raise typer.Exit(ExitCode.GATE_FAILED)

    def print_result(self, job: Job) -> None:
        try:
            if self.out:
                report = Report.model_validate_json((self.out / REPORT_JSON).read_bytes())
            else:
                report = self.client.report(job.id)
        except (ValueError, errors.ProtocolError):
            # A newer server's report may hold what this release cannot read. The job is done still.
            typer.echo(printable(job.verdict or ""))
            typer.echo(f"Gate {gate_of(job) or 'FAILED'}")
            if self.out:
                names = [as_saved(artifact.name) for artifact in job.artifacts]
                print_files(f"Files in {self.out}", self.out, names)
        else:
            self.narrator.close()
            print_result(report, self.out)

    def command(self, verb: str, job_id: str, *more: str) -> str:
        """A `fusewright jobs` line to copy."""
        out = ["--out", str(self.out)] if self.out and verb == "wait" else []
        server = ["--server", self.client.url] if self.connecting.server else []
        return printable(shlex.join(["fusewright", "jobs", verb, job_id, *more, *out, *server]))

    def leave(self, *, cancel: bool) -> list[str]:
        """What becomes of the job that was being followed, in lines for the user."""
        if (job_id := self.narrator.job_id) is None:
            return []
        resume = f"Pick it up with: {self.command('wait', job_id)}"
        if self.narrator.has_ended:
            return [resume]
        if cancel:
            with suppress(errors.FusewrightError, KeyboardInterrupt):
                self.client.cancel(job_id, timeout_s=_CANCEL_S)
                return ["The job is cancelled."]
        state = "The job could not be cancelled." if cancel else "The job stays on the server."
        return [state, resume, f"Or cancel it with: {self.command('cancel', job_id)}"]


@contextmanager
def open_session(
    connecting: "Connecting", as_json: bool, waiting: "Waiting", out: Path | None
) -> Iterator[Session]:
    narrator, session = Narrator(), None

    def leave(*, cancel: bool) -> list[str]:
        with closing(narrator):
            return session.leave(cancel=cancel and waiting.cancel_on_exit) if session else []

    def end(code: str | None, lines: list[str], exit_code: ExitCode) -> NoReturn:
        if as_json:
            print_json({"id": narrator.job_id, "error": {"code": code, "message": lines[0]}})
        fail(lines[0], exit_code, *lines[1:])

    with ExitStack() as stack:
        # A CI system stops a step with SIGTERM.
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, handler)
        try:
            client = Client(connecting.server, patience_s=connecting.patience_s, observer=narrator)
            narrator.server = client.url
            session = Session(stack.enter_context(client), narrator, connecting, as_json, out)
            with closing(narrator):
                yield session
        except errors.JobFailedError as error:
            if as_json:
                print_json(error.job.document)
            is_bad_input = error.code in _BAD_INPUT_CODES
            advice = []
            if session and error.job.error and not is_bad_input:
                advice.append(f"Read its log with: {session.command('logs', error.job.id)}")
            fail(error.detail, ExitCode.BAD_INPUT if is_bad_input else ExitCode.FAILED, *advice)
        except BadInputError as error:
            end(error.code, [str(error)], ExitCode.BAD_INPUT)
        except _USAGE_ERRORS as error:
            end(error.code, [error.detail], ExitCode.BAD_INPUT)
        except errors.FusewrightError as error:
            after = leave(cancel=isinstance(error, errors.WaitTimeoutError))
            end(error.code, [error.detail, *after], ExitCode.FAILED)
        except KeyboardInterrupt:
            typer.echo("\n  ".join(["Interrupted.", *leave(cancel=True)]), err=True)
            raise typer.Exit(ExitCode.INTERRUPTED) from None


def print_json(document: object) -> None:
    typer.echo(json.dumps(document, indent=2))
