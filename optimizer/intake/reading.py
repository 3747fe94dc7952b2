"""What every sample reader is given, and what it gives back."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake.runtime import DryRun
from fusewright.optimizer.intake.uploads import UserFile, listed
from fusewright.optimizer.options import Preprocess, Preset, Task
from fusewright.optimizer.workload.model import InputSpec, SourceModel
from fusewright.optimizer.workload.origins import Origin
from fusewright.optimizer.workload.shapes import signature

LABELS = "labels"
LABEL_TITLES = (LABELS, "label", "labelid", "classid", "classindex", "classidx", "target", "class")
TEXT_TITLES = ("text", "sentence", "prompt", "query", "question", "review", "content")


class SentAnywayError(Exception):
    """The samples hold inputs that they were expected to leave out."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names


class Classes(NamedTuple):
    """Labels that come from a position are right only if the model has just this many classes."""

    total: int
    are_listed: bool


@dataclass(frozen=True)
class Piece:
    """One run's arrays, or one row of a fixed batch: of the right rank, but not yet checked."""

    name: str
    file: UserFile
    arrays: Mapping[str, NDArray[Any]]
    labels: NDArray[Any] | None = None
    classes: Classes | None = None
    query: str | None = None
    transcript: str | None = None
    origins: Sequence[Origin] = ()

    @property
    def subject(self) -> str:
        """How a message points at it."""
        part = self.name.removeprefix(self.file.name).strip()
        return f"{self.file}, {part}" if part else str(self.file)


@dataclass(frozen=True)
class Reading:
    upload: UserFile
    source: SourceModel
    dry_run: DryRun
    preprocess: Preset | Preprocess | None
    task: Task | None = None
    """As far as the options and the model tell it."""
    warnings: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> Sequence[InputSpec]:
        return self.source.inputs

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self.inputs]

    @property
    def takes_one_string(self) -> bool:
        return len(self.inputs) == 1 and self.inputs[0].dtype.kind == "O"

    def warn(self, text: str) -> None:
        """Say it once, about the upload as a whole."""
        if (warning := f"{self.upload}: {text}") not in self.warnings and len(self.warnings) < 20:
            self.warnings.append(warning)

    def only_input(self, subject: object, content: str) -> InputSpec:
        """What unnamed data feeds."""
        if len(self.inputs) != 1:
            raise InvalidSamplesError(
                f"{subject} holds {content}, but the model takes {signature(self.inputs)}. "
                "Send an .npz file or JSON objects, with one array for each input, by name."
            )
        return self.inputs[0]

    def require_inputs(self, found: Collection[str], subject: object, noun: str) -> None:
        """Refuse named data that lacks an input, and warn of any that nothing reads."""
        if sent := [name for name in self.source.withheld if name in found]:
            raise SentAnywayError(sent)
        if missing := [name for name in self.names if name not in found]:
            state = " If it is a state that an output feeds, say so in the option `state`."
            raise InvalidSamplesError(
                f"{subject} has no {noun} for the input {listed(missing)}: expected "
                f"{signature(self.inputs)}, found {listed(found)}. "
                f"Name each {noun} after its input.{state if missing != self.names else ''}"
            )
        if unused := [name for name in found if name not in (*self.names, LABELS)]:
            self.warn(f"ignored {listed(unused)}: the model needs no such input.")


class Reader(Protocol):
    """A module in `readers`."""

    def select(self, files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
        """The files that it would read among an upload's, or none if the format is not its own."""

    def read(self, files: list[UserFile], reading: Reading) -> Iterator[Piece]: ...
