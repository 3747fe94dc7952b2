"""Tells the full install from the client alone, which `client/pyproject.toml` builds."""

from importlib import metadata
from importlib.util import find_spec


def is_full() -> bool:
    return find_spec("fusewright.worker") is not None


def version() -> str:
    return metadata.version("fusewright" if is_full() else "fusewright-client")


def lacks(what: str) -> str:
    return (
        f"{what} needs the full install, and only Fusewright's client is installed here. "
        "Run `pip install .` at the top of its checkout, or install its git URL without "
        "`#subdirectory=client`."
    )
