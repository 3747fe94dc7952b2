"""Which of a model's inputs takes the sound, and which take its mask, length or rate."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.workload.model import InputSpec

_RATE = re.compile(r"(?i)(^|_)(sr|fs)$|rate")
_LENGTH = re.compile(r"(?i)len|n(um)?_?samples")
_FEATURES = re.compile(r"(?i)feat|mel|spec|fbank|mfcc")


@dataclass(frozen=True)
class SoundInputs:
    sound: InputSpec
    masks: Sequence[InputSpec]
    lengths: Sequence[InputSpec]
    rates: Sequence[InputSpec]

    @property
    def time_axis(self) -> int | None:
        """Of a raw waveform in one channel. None where the input is no such thing."""
        shape = self.sound.shape
        if shape is None or len(shape) == 1:
            return -1
        if len(shape) == 2:
            return -2 if shape[1] == 1 else -1
        if len(shape) != 3 or _FEATURES.search(self.sound.name):
            return None
        if shape[1] == 1 or not any(isinstance(size, int) for size in shape[1:]):
            return -1
        return -2 if shape[2] == 1 else None

    @property
    def fixed_length(self) -> int | None:
        """Of a raw waveform."""
        size = self.sound.shape[self.time_axis] if self.sound.shape and self.time_axis else None
        return size if isinstance(size, int) else None

    def feed(
        self, features: NDArray[Any], filled: int, steps: int, rate: int
    ) -> dict[str, NDArray[Any]]:
        """Of the features' `steps` in time, the first `filled` are not padding."""
        if features.ndim == 1 and self.time_axis == -2:
            features = features[:, None]
        return {
            self.sound.name: _with_rank(features, self.sound, features.ndim + 1),
            **{spec.name: _with_rank(np.arange(steps) < filled, spec, 2) for spec in self.masks},
            **{spec.name: _with_rank(np.array(filled), spec, 1) for spec in self.lengths},
            **{spec.name: _with_rank(np.array(rate), spec, 0) for spec in self.rates},
        }


def sound_inputs(inputs: Sequence[InputSpec]) -> SoundInputs | None:
    """None unless each has a role, and just one takes the sound."""
    single = [spec for spec in inputs if len(spec.shape or ()) <= 1]
    rates = [spec for spec in single if _RATE.search(spec.name)]
    # A length in floats may be a share of the longest, or seconds.
    lengths = [spec for spec in single if _LENGTH.search(spec.name) and spec.dtype.kind in "iu"]
    # fairseq's padding mask is true where there is no sound.
    masks = [spec for spec in inputs if re.search("(?i)(attention|input|feature).*mask", spec.name)]
    rest = [spec for spec in inputs if spec not in (*rates, *lengths, *masks)]
    if len(rest) != 1 or rest[0].dtype.kind != "f":
        return None
    return SoundInputs(rest[0], masks, lengths, rates)


def _with_rank(array: NDArray[Any], spec: InputSpec, usual: int) -> NDArray[Any]:
    rank = usual if spec.shape is None else len(spec.shape)
    return array.reshape((1,) * (rank - array.ndim) + array.shape)
