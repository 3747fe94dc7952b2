"""A model as the user sent it, and the inputs that it takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.query import name_of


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

    @property
    def dropped_outputs(self) -> list[str]:
        return [name for name in map(name_of, self.model.graph.outputs) if name not in self.outputs]
