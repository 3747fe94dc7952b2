"""`fusewright example`: a model and samples to try."""

import filecmp
import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from fusewright.cli.exits import ExitCode, fail, require_full_install


def example(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Created if it is missing.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace other files of the same names.")
    ] = False,
) -> None:
    """Write a small model and samples to try."""
    require_full_install("example")
    from fusewright.optimizer.workload.example import MODEL_FILE, SAMPLES_FILE, write_example

    try:
        with TemporaryDirectory() as scratch:
            write_example(Path(scratch))
            files = [Path(scratch, name) for name in (MODEL_FILE, SAMPLES_FILE)]
            if not force:
                _refuse_to_replace(files, folder)
            folder.mkdir(parents=True, exist_ok=True)
            for file in files:
                shutil.copyfile(file, folder / file.name)
    except OSError as error:
        problem = f"Cannot write the example into {folder}: {error.strerror}. Name another folder."
        fail(problem, ExitCode.BAD_INPUT)
    typer.echo(_next_steps(folder / MODEL_FILE, folder / SAMPLES_FILE, folder / "optimized"))


def _refuse_to_replace(files: list[Path], folder: Path) -> None:
    for file in files:
        present = folder / file.name
        if present.exists() and not filecmp.cmp(file, present, shallow=False):
            fail(
                f"{present} exists and differs from the example's. "
                "Name another folder, or add --force to replace it.",
                ExitCode.BAD_INPUT,
            )


def _next_steps(model: Path, samples: Path, out: Path) -> str:
    here = ["fusewright", "optimize", str(model), "--calibration", str(samples), "--out", str(out)]
    url = "localhost:8000/v1/jobs?wait=600"
    served = ["curl", "-F", f"model=@{model}", "-F", f"calibration=@{samples}", url]
    return (
        f"Wrote {model}, a small residual CNN, and {samples}.\n\n"
        f"Optimize it here:\n  {shlex.join(here)}\n\n"
        f"Or start `fusewright serve` and send it there:\n  {shlex.join(served)}"
    )
