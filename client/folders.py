"""The folder that takes a job's artifacts."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fusewright.client.errors import InputError
from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.process import output


def names_of(kind: str) -> tuple[str, ...]:
    """What any job of this kind may replace. The models of a comparison may lie in its folder."""
    return (*(artifacts.ALL if kind == "optimization" else artifacts.REPORTS), artifacts.BUNDLE)


def earlier_artifacts(out: Path, kind: str) -> list[str]:
    """Those of an earlier run, which would pass for this one's."""
    if not artifacts.holds_a_run(out, kind):
        return []
    names = artifacts.left_in(out) if kind == "optimization" else artifacts.REPORTS
    return [*names, artifacts.BUNDLE]


def check_folder(out: Path, kind: str, inputs: Iterable[Path] = ()) -> None:
    """Raises InputError now, rather than after the job."""
    # An uploaded folder's configuration files come back, and would then count as the job's.
    itself = ["."] if kind == "optimization" else []
    with _as_input_error():
        output.check_folder(out, (*itself, *names_of(kind), *earlier_artifacts(out, kind)), inputs)


def refuse_replacing(out: Path, names: Iterable[str]) -> None:
    """For models and configuration files. Raises InputError."""
    evidence = {name for name in names_of("optimization") if not artifacts.is_model(name)}
    with _as_input_error():
        output.refuse_replacing(out, (name for name in names if name not in evidence))


def remove_artifacts(out: Path, names: Iterable[str], *, but: Collection[Path]) -> None:
    kept = {path.resolve() for path in but}
    output.remove(out, [name for name in names if (out / name).resolve() not in kept])


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except InvalidOptionsError as error:
        raise InputError(str(error), error.code) from None
