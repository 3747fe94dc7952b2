"""`fusewright worker`: one more worker for a running service."""

import typer

from cli.exits import ExitCode, fail
from cli.serve import DataDir


def worker(data_dir: DataDir = None) -> None:
    """Run queued jobs, one at a time. Ctrl-C hands a running job back."""
    from store.backends import open_backends
    from store.errors import SetupError
    from store.logs import configure_logging
    from store.settings import load_settings
    from worker.main import run_worker

    configure_logging()
    try:
        backends = open_backends(load_settings(data_dir))
    except SetupError as error:
        fail(str(error), ExitCode.BAD_INPUT)
    raise typer.Exit(run_worker(backends))
