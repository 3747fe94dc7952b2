"""Remembers rounded weights on disk. A search rounds each layer in many ways, and keeps one."""

import tempfile
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.quantization.weights import LayerWeights

_KEPT_IN_MEMORY_BYTES = 1 << 16


class WeightStore:
    """Large levels stay in memory only while a model holds them, and models then share them."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._known: dict[Hashable, LayerWeights] = {}
        self._files: dict[Hashable, Path] = {}
        self._in_use: WeakValueDictionary[Hashable, NDArray[Any]] = WeakValueDictionary()

    def ensure(self, key: Hashable, make: Callable[[], LayerWeights]) -> None:
        if key in self._known:
            return
        weights = make()
        if weights.levels.nbytes > _KEPT_IN_MEMORY_BYTES:
            with tempfile.NamedTemporaryFile(
                dir=self._scratch, suffix=".npy", delete=False
            ) as file:
                np.save(file, weights.levels)
            self._files[key] = Path(file.name)
            weights = replace(weights, levels=np.empty(0, np.int8))
        self._known[key] = weights

    def __getitem__(self, key: Hashable) -> LayerWeights:
        if key not in self._files:
            return self._known[key]
        if (levels := self._in_use.get(key)) is None:
            # Views keep alive only the array that owns the data, which a loaded one does not.
            levels = self._in_use[key] = np.load(self._files[key]).copy(order="K")
        return replace(self._known[key], levels=levels)
