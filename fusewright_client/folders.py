"""The folder that takes a job's artifacts."""

import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from fusewright_client.errors import InputError
from optimizer import artifacts
from optimizer.earlier_run import holds_a_run
from optimizer.errors import ErrorCode

BUNDLE = "bundle.zip"


def names_of(kind: str) -> tuple[str, ...]:
    """What a job of this kind may replace. The models of a comparison may lie in its folder."""
    return (*(artifacts.ALL if kind == "optimization" else artifacts.REPORTS), BUNDLE)


def check_folder(out: Path, kind: str, inputs: Iterable[Path] = ()) -> None:
    """Raises InputError now, rather than after the job."""
    advice, code = "Choose another output folder.", ErrorCode.INVALID_OPTIONS
    targets = {(out / name).resolve() for name in names_of(kind)}
    for path in inputs:
        if path.resolve() in targets:
            detail = f"The results would overwrite {path.name}, which is an input. {advice}"
            raise InputError(detail, code)
    try:
        nearest = next(folder for folder in (out, *out.resolve().parents) if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        detail = f"Cannot write to the folder {out}: {error.strerror}. {advice}"
        raise InputError(detail, code) from None


def refuse_replacing_models(out: Path, kind: str, names: Iterable[str]) -> None:
    """A model that no earlier run put there may be the user's only copy. Raises InputError."""
    if holds_a_run(out, kind):
        return
    for name in names:
        if name.removesuffix(".data") in artifacts.MODELS and (out / name).exists():
            raise InputError(
                f"The results would overwrite {out / name}, which no earlier run left there. "
                "Move it away, or choose another output folder.",
                ErrorCode.INVALID_OPTIONS,
            )


def remove_artifacts(out: Path, kind: str, *, but: Collection[Path]) -> None:
    """Those of an earlier run, which would pass for this one's."""
    kept = {path.resolve() for path in but}
    for name in names_of(kind):
        if (out / name).resolve() not in kept:
            (out / name).unlink(missing_ok=True)
