"""A Piper voice, with its noise at 0 so that two runs can be compared."""

from collections.abc import Sequence
from math import nan
from pathlib import Path

import numpy as np

from benchmarks.workloads.samples import VOICE_RATE
from benchmarks.workloads.targets import Figures
from benchmarks.workloads.trials.spectra import mel_power
from benchmarks.workloads.trials.trial import PlainTrial, Sessions
from benchmarks.zoo.datasets import spread
from benchmarks.zoo.folder import Array, Arrays

SAME_LENGTH, DISTANCE = "same length, %", "log-mel distance, dB"
_PACE_ALONE = np.array([0, 1, 0], np.float32)
_WINDOW, _HOP, _BANDS, _RANGE_DB = 1024, 256, 80, 80


class Speaking(PlainTrial[Arrays, Array]):
    sample_noun = "sentences"

    def read(self, folder: Path, limit: int | None) -> list[Arrays]:
        feeds = []
        for path in spread(sorted(folder.glob("evaluation/*.npz")), limit):
            with np.load(path) as file:
                feeds.append({**file, "scales": file["scales"] * _PACE_ALONE})
        return feeds

    def answer(self, model: Sessions, sample: Arrays) -> Array:
        return np.ravel(model.parts[0].run(None, sample)[0])

    def quality(self, want: Sequence[Array], got: Sequence[Array]) -> Figures:
        """Sounds of different lengths do not line up, so they count against the length alone."""
        distances = [distance_db(a, b) for a, b in zip(want, got, strict=True) if len(a) == len(b)]
        return {
            SAME_LENGTH: 100 * len(distances) / len(want),
            DISTANCE: float(np.mean(distances)) if distances else nan,
        }


def distance_db(want: Array, got: Array) -> float:
    """The mean over bands and frames. What lies far below the original's peak is silence."""
    wanted, given = (mel_power(x, VOICE_RATE, _WINDOW, _HOP, _BANDS) for x in (want, got))
    silence = wanted.max() * 10 ** (-_RANGE_DB / 10)
    ratios = np.maximum(given, silence) / np.maximum(wanted, silence)
    return float(np.abs(10 * np.log10(ratios)).mean())
