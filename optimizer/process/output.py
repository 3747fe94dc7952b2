"""The output folder. It gets a run's files all at once, so a failed run leaves it as it was."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from fusewright.optimizer import artifacts
from fusewright.optimizer.artifacts import holds_a_run
from fusewright.optimizer.errors import InvalidOptionsError, is_full_disk


def refuse_overwriting(out: Path, inputs: Iterable[Path | None]) -> None:
    _refuse_inputs_among([out, *(out / name for name in artifacts.ALL)], inputs)


def check_folder(out: Path, names: Iterable[str], inputs: Iterable[Path | None]) -> None:
    """For a run that writes `names` only at its end. Raises InvalidOptionsError now instead."""
    _refuse_inputs_among([out / name for name in names], inputs)
    try:
        nearest = next(folder for folder in (out, *out.resolve().parents) if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(out, error) from None


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder whose files replace the artifacts in `out` if the block ends well."""
    is_new, was_ours = not out.exists(), holds_a_run(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=_staging_prefix(os.getpid()), dir=out))
    except OSError as error:
        raise _unwritable(out, error) from None
    try:
        yield staging
        # In a thread, where Ctrl-C cannot end it halfway and leave two runs' files mixed.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_publish, staging, out, was_ours).result()
    finally:
        shutil.rmtree(staging)
        if is_new and not any(out.iterdir()):
            out.rmdir()


def remove_unfinished(out: Path, pid: int, is_new: bool) -> None:
    """Do what `staged` would have done, had its process not been killed."""
    with suppress(OSError):
        for staging in out.glob(f"{_staging_prefix(pid)}*"):
            shutil.rmtree(staging)
        if is_new:
            out.rmdir()  # It fails unless the folder is empty.


def _staging_prefix(pid: int) -> str:
    return f".unfinished-{pid}-"


def _publish(staging: Path, out: Path, was_ours: bool) -> None:
    for name in artifacts.ALL:
        if (staging / name).exists():
            (staging / name).replace(out / name)
        elif was_ours:
            (out / name).unlink(missing_ok=True)  # It would pass for part of this run.


def _refuse_inputs_among(results: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    targets = {path.resolve() for path in results}
    for path in inputs:
        if path and path.resolve() in targets:
            raise InvalidOptionsError(
                f"The results would overwrite {path.name}, which is an input. "
                "Choose another output folder."
            )


def _unwritable(out: Path, error: OSError) -> Exception:
    if is_full_disk(error):
        return error
    return InvalidOptionsError(
        f"Cannot write to the folder {out}: {error.strerror}. Choose another output folder."
    )
