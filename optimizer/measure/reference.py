"""The original's outputs on a set of samples. They are kept on disk, since they can be large."""

import pickle
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from fusewright.optimizer.measure.traits import Traits
from fusewright.optimizer.runtimes.outputs import Arrays, as_arrays
from fusewright.optimizer.runtimes.session import Outputs
from fusewright.optimizer.workload.readouts import READING
from fusewright.optimizer.workload.samples import Sample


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
        self.readings: set[str] = set()
        self._file = file
        with file.open("wb") as stream:
            for arrays in map(as_arrays, results):
                pickle.dump(arrays, stream, pickle.HIGHEST_PROTOCOL)
                self.readings |= {name for name in arrays if name.startswith(READING)}
                for name in (name for name in arrays if name not in self.readings):
                    traits = Traits.of(arrays[name])
                    self.tensors[name] = self.tensors.get(name, traits).merged(traits)
        self.outputs = {name: each for name, each in self.tensors.items() if name not in inner}

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Arrays]:
        with self._file.open("rb") as stream:
            for _ in self.samples:
                yield pickle.load(stream)
