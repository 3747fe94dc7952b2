"""`fusewright keys`: create, list and revoke API keys, straight in the database."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fusewright.cli.exits import ExitCode, fail, require_full_install
from fusewright.cli.setup import DataDir, settings_and_logging, store_errors_as_exits

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

keys = typer.Typer(name="keys", help="Create, list and revoke API keys.", no_args_is_help=True)


@keys.callback()
def _before_any() -> None:
    require_full_install("keys")


@keys.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who or what will use it.")],
    role: Annotated[
        Literal["read", "submit", "admin"] | None,
        typer.Option(help="[default: admin while there is no admin key, then submit]"),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new key. From the first one on, every request needs a key."""
    from pydantic import TypeAdapter, ValidationError

    from fusewright.store import keys as stored
    from fusewright.store.tables import Role

    try:
        name = TypeAdapter(stored.KeyName).validate_python(name)
    except ValidationError:
        fail("A key's name is one line of 1 to 200 characters, and not blank.", ExitCode.BAD_INPUT)
    with _session(data_dir, may_be_new=True) as session:
        key, secret = stored.create(session, name, Role(role) if role else None)
        _warn_without_admin(session)
    typer.echo(secret)
    typer.echo(f"Key {key.id} has the role {key.role}. It cannot be shown again.", err=True)


@keys.command(name="list")
def list_keys(data_dir: DataDir = None) -> None:
    """List all keys, the revoked too."""
    from fusewright.optimizer.text import printable
    from fusewright.store import keys as stored

    with _session(data_dir) as session:
        found = stored.every(session)
    rows: list[tuple[str, ...]] = [("ID", "ROLE", "CREATED (UTC)", "LAST USED", "REVOKED", "NAME")]
    for key in found:
        times = map(_minute, (key.created_at, key.last_used_at, key.revoked_at))
        rows.append((key.id, key.role, *times, printable(key.name)))
    for row in rows:
        typer.echo("{:<8}  {:<6}  {:<16}  {:<16}  {:<16}  {}".format(*row))


@keys.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="ID_OR_NAME")], data_dir: DataDir = None
) -> None:
    """Revoke a key at once. Its jobs go on."""
    from fusewright.optimizer.text import printable
    from fusewright.store import keys as stored

    with _session(data_dir) as session:
        revoked = stored.revoke(session, key)
        _warn_without_admin(session)
    typer.echo(f"Key {revoked.id} ({printable(revoked.name)}) is revoked.")


def _warn_without_admin(session: "Session") -> None:
    from fusewright.store import keys as stored

    if not stored.has_admin(session):
        typer.echo(f"Warning: {stored.NO_ADMIN}", err=True)


@contextmanager
def _session(data_dir: Path | None, *, may_be_new: bool = False) -> Iterator["Session"]:
    from fusewright.store.backends import open_database

    with store_errors_as_exits():
        settings = settings_and_logging(data_dir)
        if not (may_be_new or settings.database_url or settings.data_dir.exists()):
            fail(f"There is no folder {settings.data_dir}. Check --data-dir.", ExitCode.BAD_INPUT)
        database = open_database(settings)
        with database.transaction() as session:
            yield session
    typer.echo(f"The keys are kept in {database}.", err=True)


def _minute(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else "-"
