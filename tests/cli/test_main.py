import subprocess
import sys
from importlib import metadata
from typing import get_args

import pytest
from typer.main import get_command

from fusewright.cli.main import app
from fusewright.optimizer import options


def test_version(fusewright):
    assert fusewright("--version").stdout == f"fusewright {metadata.version('fusewright')}\n"


def test_an_unknown_command_is_a_usage_error(fusewright):
    result = fusewright("optimise")

    assert result.exit_code == 2
    assert "optimize" in result.stderr


def test_help_lists_the_commands_without_loading_what_they_need():
    command = [sys.executable, "-X", "importtime", "-m", "fusewright.cli", "--help"]

    result = subprocess.run(command, capture_output=True, text=True, check=True)

    listed = {line.split()[0] for line in result.stdout.split("Commands:\n")[1].splitlines()}
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert {"optimize", "submit", "compare", "jobs", "example", "serve", "worker"} <= listed
    assert "typer" in imported
    assert not imported & {"celery", "fastapi", "httpx", "numpy", "onnx", "pydantic", "sqlalchemy"}


def flags_of(command):
    return {flag.opts[0]: flag for flag in get_command(app).commands[command].params}


@pytest.mark.parametrize(
    ("flag", "choices"),
    [
        ("--precision", options.Precision),
        ("--target", options.Target),
        ("--task", options.Task),
        ("--calibration-method", options.CalibrationMethod),
        ("--preprocess", options.Preset),
    ],
)
def test_help_names_every_value_of_an_option(flag, choices):
    words = flags_of("optimize")[flag].help.replace(",", " ").replace(":", " ").strip(".").split()

    assert set(get_args(choices)) <= set(words)


def test_submit_takes_the_flags_of_optimize():
    assert flags_of("optimize").keys() - flags_of("submit").keys() == {"--baseline"}
