"""The folder that takes a job's artifacts."""

from collections.abc import Collection, Iterable
from pathlib import Path

from fusewright.client.errors import InputError
from fusewright.optimizer import artifacts
from fusewright.optimizer.artifacts import holds_a_run
from fusewright.optimizer.errors import ErrorCode, InvalidOptionsError
from fusewright.optimizer.process import output


def names_of(kind: str) -> tuple[str, ...]:
    """What a job of this kind may replace. The models of a comparison may lie in its folder."""
    return (*(artifacts.ALL if kind == "optimization" else artifacts.REPORTS), artifacts.BUNDLE)


def check_folder(out: Path, kind: str, inputs: Iterable[Path] = ()) -> None:
    """Raises InputError now, rather than after the job."""
    try:
        output.check_folder(out, names_of(kind), inputs)
    except InvalidOptionsError as error:
        raise InputError(str(error), error.code) from None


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
