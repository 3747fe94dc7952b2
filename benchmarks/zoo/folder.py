"""One model's part of the work folder, where every step keeps its result."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
LABELS = "labels"


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.onnx"

    @property
    def calibration(self) -> Path:
        return self.path / "calibration.npz"

    @property
    def evaluation(self) -> Path:
        return self.path / "evaluation.npz"

    @property
    def peers(self) -> Path:
        return self.path / "peers"

    @property
    def ours(self) -> Path:
        return self.path / "fusewright"

    @property
    def job(self) -> Path:
        return self.ours / "job.json"

    @property
    def verdict(self) -> Path:
        return self.path / "verdict.json"

    @property
    def is_built(self) -> bool:
        return all(path.exists() for path in (self.model, self.calibration, self.evaluation))

    def is_current(self, result: Path) -> bool:
        """Whether a result exists, and was not made from an earlier build of the model."""
        return result.exists() and result.stat().st_mtime >= self.model.stat().st_mtime


@contextmanager
def staged(result: Path) -> Iterator[Path]:
    """A stand-in for `result`. If the block ends well, it and the files beside it move in.

    The result moves last, so an interrupted step never looks finished.
    """
    result.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=result.parent) as staging:
        yield Path(staging, result.name)
        for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == result.name):
            path.replace(result.with_name(path.name))


def derived(source: Path, result: Path, write: Callable[[Path, Path], object]) -> Path:
    """Calls `write(source, target)`, unless a result is there that is no older than its source."""
    if not result.exists() or result.stat().st_mtime < source.stat().st_mtime:
        with staged(result) as target:
            write(source, target)
    return result


def read_samples(path: Path, limit: int | None = None) -> tuple[list[Arrays], Array | None]:
    """The first samples of an .npz as feeds of batch 1, and their labels if it has any."""
    with np.load(path) as file:
        arrays = {name: file[name][:limit] for name in file}
    labels = arrays.pop(LABELS, None)
    samples = zip(*(array[:, None] for array in arrays.values()), strict=True)
    return [dict(zip(arrays, sample, strict=True)) for sample in samples], labels
