"""What a model takes in place of a sound: transformers' feature extractors, in NumPy."""

from typing import ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.processors import Processor, Settings
from fusewright.optimizer.intake.recordings import Sound
from fusewright.optimizer.workload.spectra import mel_power, power_spectra, triangles

USUAL_RATE = 16_000


class Extractor(Settings):
    sampling_rate: int = Field(USUAL_RATE, ge=1000, le=768_000)
    padding_value: float = Field(0, ge=-1, le=1)
    padding_side: Literal["right"] = "right"

    splits_long_sound: ClassVar[bool] = False
    """Whether the model hears a long sound window by window, or only its start."""

    @property
    def window(self) -> int | None:
        """How many samples it takes at once, where that is not up to the model."""
        return None

    def steps(self, samples: int) -> int:
        """How many entries of a mask so many samples fill."""
        return samples

    def features(self, sound: Sound, length: int) -> Sound:
        """Without a batch axis. `length` is what the sound is padded to, in samples."""
        return np.pad(sound, (0, length - sound.size), constant_values=self.padding_value)


class Wav2Vec2(Extractor):
    feature_size: Literal[1] = 1
    do_normalize: bool = True
    return_attention_mask: bool = False

    def features(self, sound: Sound, length: int) -> Sound:
        if not self.return_attention_mask:  # Then the padding counts as sound.
            sound = super().features(sound, length)
        if self.do_normalize:
            sound = (sound - sound.mean()) / np.sqrt(sound.var() + 1e-7)
        return super().features(sound, length)


class Whisper(Extractor):
    """[bands, frames]"""

    feature_size: int = Field(80, ge=1, le=1024)
    n_fft: int = Field(400, ge=2, le=2**14)
    hop_length: int = Field(160, ge=1)
    chunk_length: int = Field(30, ge=1)
    dither: float = Field(0, ge=0, le=0)

    splits_long_sound = True

    @property
    def window(self) -> int:
        return self.chunk_length * self.sampling_rate

    def steps(self, samples: int) -> int:
        return min(-(-samples // self.hop_length), self.window // self.hop_length)

    def features(self, sound: Sound, length: int) -> Sound:
        values = max(length, self.steps(length) * max(self.n_fft, self.feature_size))
        limits.SAMPLE_SIZE.check(8 * values, "A spectrum of the model's 'chunk_length'")
        power = mel_power(
            super().features(sound, length),
            self.sampling_rate,
            window=self.n_fft,
            hop=self.hop_length,
            bands=self.feature_size,
            highest_hz=8000,
        )
        bels = np.log10(np.maximum(power[:, :-1], 1e-10))
        return np.asarray((np.maximum(bels, bels.max(initial=-10) - 8) + 4) / 4)


class SpectrogramTransformer(Extractor):
    """[frames, bands] of Kaldi's filter banks: 25 ms every 10 ms."""

    sampling_rate: Literal[16_000] = 16_000
    num_mel_bins: int = Field(128, ge=1, le=1024)
    max_length: int = Field(1024, ge=1, le=2**16)
    do_normalize: bool = True
    mean: float = -4.2677393
    std: float = Field(4.5689974, gt=0)

    _FRAME: ClassVar[int] = 400
    _HOP: ClassVar[int] = 160
    _TRANSFORM: ClassVar[int] = 512

    @property
    def window(self) -> int:
        return self._FRAME + (self.max_length - 1) * self._HOP

    def steps(self, samples: int) -> int:
        return 1 + max(0, samples - self._FRAME) // self._HOP

    def features(self, sound: Sound, length: int) -> Sound:
        padded = super().features(sound, max(sound.size, self._FRAME)).astype(np.float64)
        frames = sliding_window_view(padded, self._FRAME)[:: self._HOP]
        frames = frames - frames.mean(1, keepdims=True)
        emphasized = frames - 0.97 * np.hstack([frames[:, :1], frames[:, :-1]])
        power = power_spectra(emphasized * np.hanning(self._FRAME), self._TRANSFORM)
        # Kaldi's mels, but for a factor that the triangles do not depend on.
        bins = np.log1p(np.linspace(0, self.sampling_rate / 2, power.shape[1]) / 700)
        corners = np.linspace(np.log1p(20 / 700), bins[-1], self.num_mel_bins + 2)
        banks = np.log(np.maximum(power @ triangles(corners, bins).T, np.finfo(np.float32).eps))
        banks = np.pad(banks, ((0, self.max_length - len(banks)), (0, 0)))
        scaled = (banks - self.mean) / (2 * self.std) if self.do_normalize else banks
        return np.asarray(scaled, np.float32)


_EXTRACTORS: dict[str, type[Extractor]] = {
    "WhisperFeatureExtractor": Whisper,
    "Wav2Vec2FeatureExtractor": Wav2Vec2,
    "ASTFeatureExtractor": SpectrogramTransformer,
}


def extractor_of(processor: Processor) -> Extractor:
    # Files from before transformers named the class are wav2vec 2.0's.
    keys = processor.settings.keys() - {"processor_class"}
    is_oldest = "sampling_rate" in keys and keys <= Wav2Vec2.model_fields.keys()
    if not (kind := Wav2Vec2 if is_oldest else _EXTRACTORS.get(processor.class_name)):
        raise InvalidSamplesError(
            f"The samples are sound, but {processor} asks for the features of "
            f"'{processor.class_name or 'an unnamed class'}', and only those of "
            f"{', '.join(_EXTRACTORS)} are built in. Send its features as arrays in an .npz file."
        )
    return processor.parsed(kind)
