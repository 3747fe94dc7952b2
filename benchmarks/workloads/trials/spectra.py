"""Mel spectra on Slaney's scale, as Whisper and librosa define them."""

import numpy as np

from benchmarks.zoo.folder import Array

# The scale is linear up to the knee, and logarithmic above it.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def mel_power(sound: Array, rate: int, window: int, hop: int, bands: int) -> Array:
    """Shaped [bands, frames], with a frame centred on every `hop`th value."""
    padded = np.pad(sound, window // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    # Not by BLAS, whose threads would go on spinning beside the timed one.
    return np.asarray(np.einsum("bf,tf->bt", _filters(rate, window, bands), power))


def _filters(rate: int, window: int, bands: int) -> Array:
    """Triangles of equal area."""
    mels = np.linspace(0, _KNEE_MELS + np.log(rate / 2 / _KNEE_HERTZ) / _LOG_STEP, bands + 2)
    above = np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    edges = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
    hertz, corners = np.fft.rfftfreq(window, 1 / rate), (edges[i : i + 3] for i in range(bands))
    return np.stack([np.interp(hertz, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners])
