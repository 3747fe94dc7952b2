"""Mel spectra of sound, for a speech model's features and for judging synthesized speech."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# Slaney's scale is linear up to the knee, and logarithmic above it.
_KNEE_HZ = 1000.0
_KNEE_MELS = 15.0
_LOG_HZ_PER_MEL = np.log(6.4) / 27


def mel_power(
    samples: NDArray[np.float32],
    rate: int,
    *,
    window: int,
    hop: int,
    bands: int,
    highest_hz: float | None = None,
) -> NDArray[np.float32]:
    """[bands, 1 + len(samples) // hop], of frames that are centred under a periodic Hann window.

    The sound is mirrored at its ends. The bands reach half the rate, or else `highest_hz`.
    """
    margins = (window // 2, window - window // 2)
    padded = np.pad(samples, margins, "reflect" if samples.size else "constant")
    frames = sliding_window_view(padded, window)[::hop]
    power = power_spectra(frames * np.hanning(window + 1)[:-1], window)
    filters = _slaney_filters(rate, window, bands, highest_hz or rate / 2)
    return (filters @ power.T).astype(np.float32)


def power_spectra(frames: NDArray[np.float64], length: int) -> NDArray[np.float64]:
    """[frames, length // 2 + 1]. Shorter frames are filled with zeros."""
    spectra = np.fft.rfft(frames, length)
    return np.square(spectra.real) + np.square(spectra.imag)


def triangles(corners: NDArray[np.float64], bins: NDArray[np.float64]) -> NDArray[np.float64]:
    """[bands, bins]. Each band rises from one corner to 1 at the next, and falls to the third."""
    return np.array(
        [np.interp(bins, corners[band : band + 3], (0, 1, 0)) for band in range(len(corners) - 2)]
    )


@lru_cache(8)
def _slaney_filters(rate: int, window: int, bands: int, highest_hz: float) -> NDArray[np.float64]:
    """Each has the same area."""
    top = _KNEE_MELS * min(1, highest_hz / _KNEE_HZ)
    top += np.log(max(1, highest_hz / _KNEE_HZ)) / _LOG_HZ_PER_MEL
    mels = np.linspace(0, top, bands + 2)
    above_knee = np.exp((mels - _KNEE_MELS) * _LOG_HZ_PER_MEL)
    corners = _KNEE_HZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above_knee)
    filters = triangles(corners, np.fft.rfftfreq(window, 1 / rate).astype(np.float64))
    return np.asarray(filters * 2 / (corners[2:] - corners[:-2])[:, None])
