import subprocess
import sys
from importlib import metadata


def test_version(fusewright):
    assert fusewright("--version").stdout == f"fusewright {metadata.version('fusewright')}\n"


def test_an_unknown_command_is_a_usage_error(fusewright):
    result = fusewright("optimise")

    assert result.exit_code == 2
    assert "optimize" in result.stderr


def test_help_lists_the_commands_without_loading_what_they_need():
    command = [sys.executable, "-X", "importtime", "-m", "cli", "--help"]

    result = subprocess.run(command, capture_output=True, text=True, check=True)

    listed = {line.split()[0] for line in result.stdout.split("Commands:\n")[1].splitlines()}
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert {"optimize", "example", "serve", "worker"} <= listed
    assert "typer" in imported
    assert not imported & {"celery", "fastapi", "numpy", "onnx", "pydantic", "sqlalchemy"}
