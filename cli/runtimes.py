"""`fusewright runtimes`: the releases of ONNX Runtime that jobs on this machine can ask for."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from fusewright.cli.exits import ExitCode, fail, require_full_install

runtimes = typer.Typer(
    name="runtimes",
    help="Install and list the releases of ONNX Runtime that runtime_version can name.",
    no_args_is_help=True,
)
Versions = Annotated[list[str], typer.Argument(metavar="VERSION...", help="Such as 1.23.")]


@runtimes.callback()
def _before_any() -> None:
    require_full_install("runtimes")


@runtimes.command()
def install(versions: Versions) -> None:
    """Download the latest patch of each with pip. A worker offers them from its next start."""
    for folder in _folders_of(versions):
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder.parent) as staging:
                _download(folder.name, Path(staging, "new"))
                shutil.rmtree(folder, ignore_errors=True)
                Path(staging, "new").rename(folder)
        except OSError as error:
            fail(
                f"Cannot write to {folder.parent}: {error.strerror}. "
                "Name another folder in FUSEWRIGHT_RUNTIMES_DIR, for the worker too.",
                ExitCode.FAILED,
            )
        typer.echo(f"Installed ONNX Runtime {folder.name} in {folder}")


@runtimes.command("list")
def list_them() -> None:
    """Print each release with its folder. To remove one, delete that."""
    from fusewright.optimizer.process import runtime_versions as found

    typer.echo(f"{found.current_version()}  the default")
    for version in found.installed_versions():
        typer.echo(f"{version}  {found.runtimes_folder() / version}")


def _folders_of(versions: list[str]) -> list[Path]:
    from fusewright.optimizer.errors import InvalidOptionsError
    from fusewright.optimizer.options import parse_options
    from fusewright.optimizer.process.runtime_versions import runtimes_folder

    try:
        for version in versions:
            parse_options({"runtime_version": version})
    except InvalidOptionsError as error:
        fail(str(error), ExitCode.BAD_INPUT)
    return [runtimes_folder() / version for version in versions]


def _download(version: str, folder: Path) -> None:
    """Without its requirements, which Fusewright has already or which only its tools need."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary", ":all:"]
    if subprocess.run([*pip, "--target", folder, f"onnxruntime=={version}.*"]).returncode:
        fail(
            f"pip could not install ONNX Runtime {version}; its own message is above. "
            "Check that this release exists for your version of Python.",
            ExitCode.FAILED,
        )
