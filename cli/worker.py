"""`fusewright worker`: one more worker for a running service."""

import typer

from fusewright.cli.exits import require_full_install
from fusewright.cli.setup import DataDir, settings_and_logging, store_errors_as_exits


def worker(data_dir: DataDir = None) -> None:
    """Run queued jobs, one at a time. Ctrl-C hands a running job back."""
    require_full_install("worker")
    from fusewright.store.backends import open_backends
    from fusewright.worker.main import run_worker
    from fusewright.worker.registration import describe_worker

    with store_errors_as_exits():
        settings = settings_and_logging(data_dir)
        profile, backends = describe_worker(settings), open_backends(settings)
    raise typer.Exit(run_worker(backends, profile))
