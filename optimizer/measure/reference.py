"""The original's outputs on a set of samples. They are kept on disk, since they can be large."""

import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.intake.types import Sample
from optimizer.measure.session import Outputs
from optimizer.measure.traits import Traits

Arrays = dict[str, NDArray[Any]]


def as_arrays(outputs: Outputs) -> Arrays:
    """Every output as one array, be it a tensor, a sequence, a map or an empty optional."""
    return {name: _as_array(value) for name, value in outputs.items()}


def _as_array(value: Any) -> NDArray[Any]:
    if isinstance(value, Mapping):
        return np.array([value[key] for key in sorted(value)])
    if not isinstance(value, list):
        return np.empty(0) if value is None else np.asarray(value)
    parts = [_as_array(part) for part in value]
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([part.ravel() for part in parts]) if parts else np.empty(0)


class Reference:
    """`inner` names the tensors among the results that are no outputs of the model."""

    def __init__(
        self,
        samples: Sequence[Sample],
        results: Iterable[Outputs],
        file: Path,
        inner: Collection[str] = (),
    ) -> None:
        self.samples = samples
        self.tensors: dict[str, Traits] = {}
        self._file = file
        with file.open("wb") as stream:
            for arrays in map(as_arrays, results):
                pickle.dump(arrays, stream)
                for name, array in arrays.items():
                    traits = Traits.of(array)
                    self.tensors[name] = self.tensors.get(name, traits).merged(traits)
        self.outputs = {name: each for name, each in self.tensors.items() if name not in inner}

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Arrays]:
        with self._file.open("rb") as stream:
            for _ in self.samples:
                yield pickle.load(stream)
