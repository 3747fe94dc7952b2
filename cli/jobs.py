"""`fusewright jobs`: find, follow and manage the jobs of a server."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fusewright.cli import flags, remote
from fusewright.cli.groups import with_groups

jobs = typer.Typer(
    name="jobs", help="List, show, cancel and download the jobs of a server.", no_args_is_help=True
)

JobId = Annotated[str, Argument(metavar="ID")]


@jobs.command(name="list")
@with_groups
def list_jobs(
    *,
    status: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="queued, running, succeeded, failed or cancelled. Repeatable."),
    ] = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="Only of this name.")] = None,
    version: Annotated[str | None, Option(metavar="TEXT", help="Only of this version.")] = None,
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TEXT", help="Only with this tag. Repeatable.")
    ] = None,
    search: Annotated[
        str | None, Option(metavar="TEXT", help="Part of a name, version, file name or id.")
    ] = None,
    passed: Annotated[
        bool, Option("--passed", help="Only optimizations that passed their gate: baselines.")
    ] = False,
    limit: Annotated[int, Option(metavar="N", min=1, max=10**6, help="The most to list.")] = 20,
    only_ids: Annotated[bool, Option("--ids", help="Print only their ids.")] = False,
    connecting: remote.Connecting,
    as_json: Annotated[bool, Option("--json", help="Print them as a JSON array.")] = False,
) -> None:
    """List jobs, newest first."""
    with remote.session(connecting, as_json) as session:
        from fusewright.cli.job_text import table_of
        from fusewright.cli.session import print_json

        matches = session.client.jobs(
            status=status or (["succeeded"] if passed else []),
            name=name,
            version=version,
            tags=tags or [],
            search=search,
        )
        if passed:
            matches = (job for job in matches if job.passed and job.kind == "optimization")
        found = list(islice(matches, limit))
    if as_json:
        print_json([job.document for job in found])
    elif not found:
        typer.echo("No job matches.", err=True)
    else:
        typer.echo("\n".join([job.id for job in found] if only_ids else table_of(found)))


@jobs.command()
@with_groups
def show(job_id: JobId, connecting: remote.Connecting, as_json: remote.AsJson = False) -> None:
    """Show how a job stands, and its result."""
    with remote.session(connecting, as_json) as session:
        from fusewright.cli.job_text import facts_of
        from fusewright.cli.session import print_json

        job = session.client.job(job_id)
        if as_json:
            print_json(job.document)
            return
        typer.echo("\n".join(facts_of(job)))
        if job.status == "succeeded":
            typer.echo()
            session.print_result(job)


@jobs.command()
@with_groups
def wait(
    *,
    job_id: JobId,
    out: remote.Out = None,
    waiting: remote.Waiting,
    connecting: remote.Connecting,
    as_json: remote.AsJson = False,
) -> None:
    """Follow a job to its end, and exit as `submit` does."""
    with remote.session(connecting, as_json, waiting, out) as session:
        session.narrator.job_id = job_id
        session.conclude(session.client.finish(job_id, out, timeout_s=waiting.timeout_s))


@jobs.command()
@with_groups
def download(
    *,
    job_id: JobId,
    names: Annotated[
        list[str] | None,
        Argument(metavar="[NAME]...", help="Artifacts. By default all but bundle.zip."),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", parser=flags.path, help="Where they go.")],
    connecting: remote.Connecting,
    as_json: Annotated[bool, Option("--json", help="Print their paths as a JSON array.")] = False,
) -> None:
    """Download and check a job's artifacts."""
    with remote.session(connecting, as_json) as session:
        from fusewright.cli.result import print_files
        from fusewright.cli.session import print_json

        paths = session.client.download(job_id, out, names or None)
    if as_json:
        print_json(list(map(str, paths)))
    else:
        print_files(f"Files in {out}", out, [path.relative_to(out).as_posix() for path in paths])


@jobs.command()
@with_groups
def logs(
    *,
    job_id: JobId,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    connecting: remote.Connecting,
) -> None:
    """Print a job's log."""
    with remote.session(connecting, as_json=False) as session:
        from fusewright.cli.job_text import log_lines, shown_lines

        client = session.client
        lines = log_lines(client.events(job_id)) if follow else shown_lines(client.logs(job_id))
        for line in lines:
            typer.echo(line)


@jobs.command()
@with_groups
def cancel(job_id: JobId, connecting: remote.Connecting, as_json: remote.AsJson = False) -> None:
    """Cancel a job that is queued or running."""
    with remote.session(connecting, as_json) as session:
        from fusewright.cli.session import print_json

        job = session.client.cancel(job_id)
    if as_json:
        print_json(job.document)
    else:
        typer.echo(f"Job {job_id} is cancelled.")
