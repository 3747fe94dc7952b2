import pytest

from fusewright.client import connection, events


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The client's clock moves only by its pauses, which take no time."""
    pauses = []
    for module in (connection, events):
        monkeypatch.setattr(module, "sleep", lambda seconds: pauses.append(max(seconds, 1e-6)))
        monkeypatch.setattr(module, "monotonic", lambda: sum(pauses))
    for name in ("FUSEWRIGHT_SERVER", "FUSEWRIGHT_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return pauses
