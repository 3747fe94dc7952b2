"""Warnings about samples that are valid, but probably not what the user meant to send."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.workload.samples import Sample

_ENOUGH_SAMPLES = 100
_FEW_SAMPLES = 32
_SUSPECT_SCALE_RATIO = 8
# Additive masks hide a position with a value at least this low.
_MASKED = -1e4
_FEWEST_VALUES_TO_COMPARE = 256


@dataclass
class _Values:
    """Running statistics of one input."""

    low: float = math.inf
    high: float = -math.inf
    count: int = 0
    total: float = 0
    squares: float = 0
    is_image: bool = False

    def add(self, array: NDArray[Any]) -> None:
        self.is_image = array.ndim == 4 and bool({array.shape[1], array.shape[3]} & {1, 3})
        values = array.astype(np.float64).reshape(-1)
        if values.size and values.min() <= _MASKED:
            values = values[values > _MASKED]
        if values.size:
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
            self.count += values.size
            self.total += values.sum()
            self.squares += np.einsum("i,i", values, values)

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / self.count)

    @property
    def spread(self) -> float:
        return math.sqrt(max(0, self.rms * self.rms - self.mean * self.mean))

    def __str__(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g}"


@dataclass
class _Statistics:
    role: str
    digests: list[bytes] = field(default_factory=list)
    floats: dict[str, _Values] = field(default_factory=lambda: defaultdict(_Values))
    labels: set[int] = field(default_factory=set)


def sample_warnings(calibration: Sequence[Sample], evaluation: Sequence[Sample]) -> list[str]:
    """Read each sample once. Either set may be empty."""
    fitted, judged = _statistics("calibration", calibration), _statistics("evaluation", evaluation)
    return [*_of_one_set(fitted), *_of_one_set(judged), *_of_both_sets(fitted, judged)]


def _statistics(role: str, samples: Sequence[Sample]) -> _Statistics:
    seen = _Statistics(role)
    for sample in samples:
        digest = hashlib.sha256()
        for name, array in sorted(sample.load().items()):
            digest.update(repr(array.shape).encode())
            digest.update(
                repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
            )
            if array.dtype.kind == "f":
                with np.errstate(over="ignore"):
                    seen.floats[name].add(array)
        seen.digests.append(digest.digest())
        if sample.labels is not None:
            seen.labels.update(sample.labels.tolist())
    return seen


def _of_one_set(seen: _Statistics) -> Iterator[str]:
    role, count, distinct = seen.role, len(seen.digests), len(set(seen.digests))
    if 0 < count < _FEW_SAMPLES:
        noun = "sample" if count == 1 else "samples"
        yield f"Only {count} {role} {noun}: too few to rely on. Send {_ENOUGH_SAMPLES} or more."
    if count > 1 and distinct == 1:
        yield f"All {count} {role} samples are identical. Send varied, real inputs."
    elif count > 1 and distinct <= count / 2:
        yield f"Only {distinct} of the {count} {role} samples differ. Send varied, real inputs."
    elif count > 1 and len(seen.labels) == 1:
        yield f"All {role} samples have the label {min(seen.labels)}. Send some of every class."
    for name, values in seen.floats.items():
        if values.is_image and values.low == values.high:
            yield f"Input '{name}' is {values.low:g} everywhere in the {role} samples. Check them."


def _of_both_sets(fitted: _Statistics, judged: _Statistics) -> Iterator[str]:
    seen = set(fitted.digests)
    if repeats := sum(digest in seen for digest in judged.digests):
        yield (
            f"{repeats} of the {len(judged.digests)} evaluation samples repeat calibration "
            "samples, so the reported fidelity may be too good. Keep the two sets apart."
        )
    for name, first in fitted.floats.items():
        if (second := judged.floats.get(name)) and _differ_in_scale(first, second):
            yield (
                f"Input '{name}' ranges from {first} in the calibration samples but from {second} "
                f"in the evaluation samples.{_pixel_hint(first, second)} Preprocess both alike."
            )


def _differ_in_scale(first: _Values, second: _Values) -> bool:
    if min(first.count, second.count) < _FEWEST_VALUES_TO_COMPARE:
        return False
    smaller, larger = sorted((first.rms, second.rms))
    is_shifted = abs(first.mean - second.mean) > 3 * max(first.spread, second.spread)
    # Pixels in [0, 1] beside standardized ones differ little in size, but in sign.
    is_centred_once = first.is_image and any(
        one.low >= 0 and other.low < -0.5 for one, other in ((first, second), (second, first))
    )
    return larger > _SUSPECT_SCALE_RATIO * smaller or is_shifted or is_centred_once


def _pixel_hint(first: _Values, second: _Values) -> str:
    for raw, other in ((first, second), (second, first)):
        if raw.low >= 0 and 32 < raw.high <= 255 and other.high < 16:
            return " One set looks like raw pixels (0 to 255), and the other normalized."
    return ""
