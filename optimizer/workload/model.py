"""A model as the user sent it, and the inputs that it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.runtimes.session import Feed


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
    companions: Mapping[str, Path] = field(default_factory=dict)
    """The tokenizer and configuration files that lie with it, by name."""
    withheld: tuple[str, ...] = ()
    """Inputs that samples leave out, and that `inputs` then lacks too."""
    completed: Callable[[Feed], Feed] = dict
    """Adds those to a sample, as they are at the start of a text or a stream."""

    def taking_only(
        self, inputs: tuple[InputSpec, ...], completed: Callable[[Feed], Feed]
    ) -> "SourceModel":
        """The model as the samples see it."""
        names = {spec.name for spec in inputs}
        withheld = tuple(spec.name for spec in self.inputs if spec.name not in names)
        return replace(self, inputs=inputs, withheld=withheld, completed=completed)

    @property
    def dropped_outputs(self) -> list[str]:
        return [name for name in map(name_of, self.model.graph.outputs) if name not in self.outputs]
