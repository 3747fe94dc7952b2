"""What the commands that open the service's own data have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fusewright.cli.exits import ExitCode, fail

if TYPE_CHECKING:
    from fusewright.store.settings import Settings

DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Where jobs and files are kept.  [default: $FUSEWRIGHT_DATA_DIR or ./fusewright-data]",
    ),
]


def settings_and_logging(data_dir: Path | None) -> "Settings":
    import structlog

    from fusewright.store.logs import configure_logging
    from fusewright.store.settings import load_settings, misspelt_variables

    settings = load_settings(data_dir)
    configure_logging(as_json=settings.log_format == "json")
    for name, meant in misspelt_variables().items():
        structlog.get_logger().warning(f"{name} is no setting, and is ignored. Is {meant} meant?")
    return settings


@contextmanager
def store_errors_as_exits() -> Iterator[None]:
    from fusewright.store.errors import DiskFullError, StoreError, UnavailableError

    try:
        yield
    except (DiskFullError, UnavailableError) as error:
        fail(str(error), ExitCode.FAILED)
    except StoreError as error:
        fail(str(error), ExitCode.BAD_INPUT)
