"""The two models of a comparison, read and checked against each other."""

import filecmp
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fusewright.optimizer import text
from fusewright.optimizer.errors import InvalidModelError, UnsupportedModelError
from fusewright.optimizer.intake.interfaces import input_mismatch, output_mismatch
from fusewright.optimizer.intake.model import Export, load_export
from fusewright.optimizer.job import Job, take_in
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.options import Options
from fusewright.optimizer.process.progress import Tracker
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.workload import Workload

A, B = "A", "B"


@dataclass(frozen=True)
class Pair:
    job: Job
    """Its source is A."""
    second: Export

    @property
    def a(self) -> SourceModel:
        return self.job.workload.source

    @property
    def b(self) -> SourceModel:
        return self.second.whole

    @property
    def parts(self) -> list[tuple[Workload, SourceModel]]:
        """Each file of A, with its counterpart in B."""
        workload = self.job.workload
        return [*zip(workload.parts or [workload], self.second.parts, strict=True)]

    @property
    def sides(self) -> dict[str, Sequence[SourceModel]]:
        return {A: [part.source for part, _ in self.parts], B: self.second.parts}

    @property
    def files(self) -> dict[str, list[Model]]:
        return {name: [(x.path, library_for(x)) for x in its] for name, its in self.sides.items()}

    @property
    def is_one_model(self) -> bool:
        def are_same(*pair: SourceModel) -> bool:
            is_whole = all(each.size_bytes == each.path.stat().st_size for each in pair)
            return is_whole and filecmp.cmp(pair[0].path, pair[1].path, shallow=False)

        return all(are_same(part.source, other) for part, other in self.parts)


def library_for(model: SourceModel) -> Path | None:
    """The installed kernels, if the model calls them. No library of a user's is ever loaded."""
    uses_kernels = any(node.domain == ops.DOMAIN for node in model.model.graph.all_nodes())
    return library_path() if uses_kernels else None


def take_in_pair(
    a: Path,
    b: Path,
    evaluation: Path | None,
    options: Options,
    scratch: Path,
    tracker: Tracker,
    deadline_s: float,
) -> Pair:
    with _blaming(A):
        job = take_in(a, (None, evaluation), options, scratch, tracker, deadline_s=deadline_s)
    tracker.advance(0.5, f"Reading {b.name}")
    with _blaming(B):
        pair = Pair(job, load_export(b, scratch / "b", None))
    subject = f"Model B ({pair.b.file_name}) does not match A ({pair.a.file_name}): it"
    if (count := len(pair.second.parts)) != (wanted := len(job.workload.parts) or 1):
        raise InvalidModelError(
            f"{subject} runs as {text.count(count, 'file')}, and A as {wanted}. Export both alike."
        )
    for part, other in pair.parts:
        if mismatch := output_mismatch(part.source, other):
            raise InvalidModelError(
                f"{subject} {mismatch}. Export both with the same outputs, "
                "or name those that they share in the option 'outputs'."
            )
        with _blaming(B):
            mismatch = input_mismatch(part.source, other, part.timing_feeds)
        if mismatch:
            raise InvalidModelError(f"{subject} {mismatch}. Export both with the same inputs.")
    return pair


@contextmanager
def _blaming(role: str) -> Iterator[None]:
    """Both files may well be called model.onnx."""
    try:
        yield
    except (InvalidModelError, UnsupportedModelError) as error:
        raise type(error)(f"Model {role}: {error}") from None
