"""`fusewright migrate`: the step that a deployment runs before it starts the others."""

import typer

from fusewright.cli.exits import require_full_install
from fusewright.cli.setup import DataDir, settings_and_logging, store_errors_as_exits


def migrate(data_dir: DataDir = None) -> None:
    """Create the database's tables, or bring them up to date. Every start does so too."""
    require_full_install("migrate")
    from fusewright.store.backends import open_database

    with store_errors_as_exits():
        open_database(settings_and_logging(data_dir))
    typer.echo("The database is up to date.")
