"""The output folder. It gets a run's files all at once, so a failed run leaves it as it was."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import InvalidModelError, InvalidOptionsError, is_full_disk


def refuse_overwriting(
    out: Path, inputs: Iterable[Path | None], names: Collection[str] = ()
) -> None:
    """`names` are the parts' files that the run may write. Raises BadInputError."""
    for name in names:
        if not artifacts.is_plain(name):
            raise InvalidModelError(
                f"No artifact can be called {name!r:.200}. "
                "Name the model's files with ASCII letters, digits, dots, hyphens and underscores."
            )
    replaced = (*artifacts.ALL, *artifacts.left_in(out), *names)
    _refuse_inputs_among([out, *(out / name for name in replaced)], inputs)
    refuse_replacing(out, names)


def files_to_copy(out: Path, sources: Mapping[str, Path]) -> dict[str, Path]:
    """Of the files that come along with a model, all but those that the user keeps in `out`.

    Those must stay the user's, or a later run would remove them. Raises InvalidOptionsError.
    """
    earlier = artifacts.left_in(out)

    def is_kept(name: str) -> bool:
        is_the_users = name not in earlier and (out / name).is_file()
        return is_the_users and filecmp.cmp(out / name, sources[name], shallow=False)

    wanted = {name: source for name, source in sources.items() if not is_kept(name)}
    refuse_replacing(out, wanted)
    return wanted


def refuse_replacing(out: Path, names: Iterable[str]) -> None:
    """What no earlier run put there may be the user's only copy. Raises InvalidOptionsError."""
    earlier = artifacts.left_in(out)
    for name in names:
        if name not in earlier and (out / name).exists():
            raise InvalidOptionsError(
                f"The results would overwrite {out / name}, which no earlier run left there. "
                "Move it away, or choose another output folder."
            )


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
    is_new, earlier = not out.exists(), artifacts.left_in(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=_staging_prefix(os.getpid()), dir=out))
    except OSError as error:
        raise _unwritable(out, error) from None
    try:
        yield staging
        # In a thread, where Ctrl-C cannot end it halfway and leave two runs' files mixed.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_publish, staging, out, earlier).result()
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


def remove(out: Path, names: Iterable[str]) -> None:
    """An earlier run's files, which would pass for part of this one."""
    for path in (out / name for name in names):
        path.unlink(missing_ok=True)
        if path.parent != out:
            with suppress(OSError):
                path.parent.rmdir()  # It fails unless the folder is empty.


def _staging_prefix(pid: int) -> str:
    return f".unfinished-{pid}-"


def _publish(staging: Path, out: Path, earlier: Iterable[str]) -> None:
    names = [path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()]
    # First, since it can fail.
    for name in names:
        (out / name).parent.mkdir(exist_ok=True)
    for name in names:
        (staging / name).replace(out / name)
    remove(out, (name for name in earlier if name not in names))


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
