"""`fusewright serve`: the API and its workers."""

import threading
from pathlib import Path
from typing import Annotated

import typer

from cli.exits import ExitCode, fail

DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Where jobs and files are kept.  [default: $FUSEWRIGHT_DATA_DIR or ./fusewright-data]",
    ),
]


def serve(
    host: Annotated[str, typer.Option(help="A loopback address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    data_dir: DataDir = None,
    workers: Annotated[
        int, typer.Option(min=0, help="Jobs that run at once. 0 starts the API alone.")
    ] = 1,
) -> None:
    """Start the API and its workers. Ctrl-C stops them all."""
    from app.main import create_app
    from app.server import Server, listen, url_of
    from store.backends import open_backends
    from store.errors import SetupError
    from store.logs import configure_logging
    from store.settings import load_settings
    from worker.pool import running_workers

    configure_logging()
    try:
        settings = load_settings(data_dir)
        listener = listen(host, port)
        backends = open_backends(settings)
    except SetupError as error:
        fail(str(error), ExitCode.BAD_INPUT)

    stopping = threading.Event()
    server = Server(create_app(backends, stopping), stopping)
    with server.stopped_by_signals(), running_workers(workers, settings.data_dir, stopping):
        typer.echo(f"Fusewright is at {url_of(listener)}, with its data in {settings.data_dir}")
        server.run([listener])
    backends.close()
