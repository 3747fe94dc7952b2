"""`fusewright serve`: the API and its workers."""

import threading
from typing import Annotated

import typer

from fusewright.cli.exits import require_full_install
from fusewright.cli.setup import DataDir, settings_and_logging, store_errors_as_exits

# Longer than its workers may take.
_STOP_S = 15


def serve(
    host: Annotated[str, typer.Option(help="Beyond loopback, it needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    data_dir: DataDir = None,
    workers: Annotated[
        int, typer.Option(min=0, help="Jobs that run at once. 0 starts the API alone.")
    ] = 1,
) -> None:
    """Start the API and its workers. Ctrl-C stops them all."""
    require_full_install("serve")
    from fusewright.app.guard import is_loopback
    from fusewright.app.main import create_app
    from fusewright.app.server import Server, listen, require_a_key, url_of
    from fusewright.store.backends import open_backends, open_database
    from fusewright.worker.background import exit_at_the_latest, repeating
    from fusewright.worker.pool import running_workers
    from fusewright.worker.supervisor import hide_from_children
    from fusewright.worker.sweeper import sweeping

    hide_from_children()
    with store_errors_as_exits():
        settings = settings_and_logging(data_dir)
        if not is_loopback(host):
            require_a_key(open_database(settings), host)
        listener = listen(host, port)
        backends = open_backends(settings)

    stopping = threading.Event()
    exit_at_the_latest(_STOP_S, after=stopping)
    server = Server(create_app(backends, stopping, on_loopback=is_loopback(host)), stopping)
    with (
        server.stopped_by_signals(),
        running_workers(workers, settings.data_dir, stopping),
        # So that a job does not show as running when all the workers have died.
        repeating([sweeping(backends)]),
    ):
        typer.echo(f"Fusewright is at {url_of(listener)}, with its records in {backends.database}")
        server.run([listener])
    backends.close()
