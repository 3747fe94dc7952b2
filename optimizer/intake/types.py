"""What intake hands to the rest of the pipeline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from optimizer.measure.session import Feed


@dataclass(frozen=True)
class InputSpec:
    """An input that a caller must feed. A dimension is a size, a symbol, or None if unknown."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class SourceModel:
    """The user's model as it came, known to load in ONNX Runtime."""

    file_name: str
    path: Path
    size_bytes: int
    model: ir.Model
    inputs: tuple[InputSpec, ...]
    outputs: tuple[str, ...]
    """The outputs to keep, in the model's order."""


@dataclass(frozen=True)
class Sample:
    """The inputs of one run of the model. They are read on demand, which keeps memory flat."""

    name: str
    load: Callable[[], Feed]
    labels: NDArray[np.int64] | None = None
    """A class index for each row of the batch."""


@dataclass(frozen=True)
class SampleSet:
    samples: Sequence[Sample]
    warnings: Sequence[str] = ()


def feeds_of(samples: Iterable[Sample]) -> Iterator[Feed]:
    return (sample.load() for sample in samples)
