"""The distance between two sounds' log-mel spectra, which ignores what the ear does: phase."""

import numpy as np

from fusewright.optimizer.measure.metrics.metric import Metric, Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.views import Waves
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.workload.readouts import SOUND_RATE, USUAL_RATE
from fusewright.optimizer.workload.spectra import mel_power

_WINDOW, _HOP, _BANDS = 1024, 256, 80
# Under the original's loudest band. Anything quieter counts as silence.
_FLOOR = 1e-8
_RUINED_DB = 80.0
_SHOWN_S = 6


def spectral_distance(reference: Reference) -> Metric | None:
    if (name := _sound_in(reference)) is None:
        return None

    def tally(want: Arrays, got: Arrays) -> Tally:
        """The shorter sound is padded with silence."""
        rate, sounds = int(want.get(SOUND_RATE, USUAL_RATE)), (want[name], got[name])
        length = max(sound.size for sound in sounds)
        padded = (np.pad(x.ravel().astype(np.float32), (0, length - x.size)) for x in sounds)
        wanted, given = (mel_power(x, rate, window=_WINDOW, hop=_HOP, bands=_BANDS) for x in padded)
        floor = max(_FLOOR * float(wanted.max(initial=0)), 1e-20)
        decibels = 10 * np.log10(np.maximum(given, floor) / np.maximum(wanted, floor))
        return float(np.fmin(np.abs(decibels), _RUINED_DB).sum(dtype=np.float64)), decibels.size

    def view(want: Arrays, got: Arrays) -> Waves:
        rate, sounds = int(want.get(SOUND_RATE, USUAL_RATE)), (want[name], got[name])
        starts = [np.nan_to_num(x.ravel()[: _SHOWN_S * rate].astype(np.float32)) for x in sounds]
        peak = np.abs(starts[0]).max(initial=1)
        scaled = ((start / peak).clip(-1, 1).astype(np.float16) for start in starts)
        return Waves((*scaled,), (*(x.size / rate for x in sounds),), rate)

    return Metric("spectral_db", tally, view=view)


def on_length(reference: Reference) -> list[Metric]:
    name = str(_sound_in(reference))

    def tally(want: Arrays, got: Arrays) -> Tally:
        return want[name].size == got[name].size, 1

    return [Metric("same_length", tally, unit=100, counts=True)]


def _sound_in(reference: Reference) -> str | None:
    """The longest float output."""
    example = next(iter(reference))
    floats = [name for name, traits in reference.outputs.items() if traits.is_float]
    name = max(floats, key=lambda each: example[each].size, default=None)
    return name if name and example[name].size >= _HOP else None
