"""`fusewright compare`: judge one model against another, here or on a server."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from fusewright.cli import flags, local, remote
from fusewright.cli.exits import ExitCode, fail
from fusewright.cli.groups import with_groups


@with_groups
def compare(
    context: Context,
    *,
    a: Annotated[
        Path,
        Argument(metavar="A", parser=flags.path, help="The reference, and the gate's baseline."),
    ],
    b: Annotated[Path, Argument(metavar="B", parser=flags.path, help="The model that is judged.")],
    out: Annotated[Path, Option(metavar="DIR", parser=flags.path, help="Where the reports go.")],
    evaluation: flags.Evaluation,
    judging: flags.Judging,
    server: Annotated[
        str | None, Option(metavar="URL", help="Run it there, as a job, and not on this machine.")
    ] = None,
    patience_s: remote.Patience = None,
    submitting: remote.Submitting,
    waiting: remote.Waiting,
    as_json: Annotated[
        bool, Option("--json", help="Print the report, or with --server the job, as JSON.")
    ] = False,
) -> None:
    """Judge model B against model A, and optimize nothing.

    Exits with 0 when done, 1 if it failed, 2 for bad input, and 3 if the gate failed.
    """
    if server is not None:
        connecting = remote.Connecting(server, patience_s)
        with remote.session(connecting, as_json, waiting, out) as session:
            job = session.client.compare(
                a,
                b,
                out,
                evaluation=evaluation,
                options=flags.options_from(judging, webhook=submitting.webhook),
                idempotency_key=submitting.idempotency_key,
                wait=submitting.wait,
                timeout_s=waiting.timeout_s,
            )
            session.conclude(job, has_waited=submitting.wait)
        return
    if (patience_s, submitting, waiting) != (None, remote.Submitting(), remote.Waiting()):
        fail(
            "--webhook, --idempotency-key, --no-wait, --timeout-s, --cancel-on-exit and "
            "--patience-s are for a job on a server. Add --server URL, or leave them out.",
            ExitCode.BAD_INPUT,
        )
    with local.running_a_job(context, as_json, out):
        from fusewright import optimizer
        from fusewright.cli.progress import show_progress
        from fusewright.optimizer.process.runtime_versions import select_runtime

        options = flags.options_from(judging)
        select_runtime(options.runtime_version)
        with show_progress() as on_progress:
            report = optimizer.compare(
                a, b, out, evaluation=evaluation, options=options, on_progress=on_progress
            )
    local.conclude(report, out, as_json)
