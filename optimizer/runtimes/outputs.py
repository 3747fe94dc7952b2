"""A run's outputs as arrays, which is how they are compared."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.runtimes.session import Outputs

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
