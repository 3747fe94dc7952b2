"""The first release's name for `fusewright.client`. New programs import `fusewright`."""

from fusewright import _aliases
from fusewright import client as _client
from fusewright.client import *  # noqa: F403
from fusewright.client import __all__ as __all__


def __getattr__(name: str) -> object:
    return getattr(_client, name)


_aliases.forward({"fusewright_client": "fusewright.client"})
