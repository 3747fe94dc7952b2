import pytest
from typer.testing import CliRunner

from fusewright.cli.main import app


@pytest.fixture
def fusewright(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("FUSEWRIGHT_SERVER", "FUSEWRIGHT_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
