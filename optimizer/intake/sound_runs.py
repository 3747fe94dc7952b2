"""How a decoded sound becomes runs of the model: whole, in windows, or as a stream's frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.errors import InvalidOptionsError, InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.processors import sound_processor
from fusewright.optimizer.intake.reading import Reading
from fusewright.optimizer.intake.recordings import Sound
from fusewright.optimizer.intake.sound_features import (
    USUAL_RATE,
    Extractor,
    Wav2Vec2,
    extractor_of,
)
from fusewright.optimizer.intake.sound_inputs import SoundInputs, sound_inputs
from fusewright.optimizer.options import Preprocess
from fusewright.optimizer.workload.origins import KEPT_SECONDS, Recording
from fusewright.optimizer.workload.shapes import fixed_batch, signature

_USUAL_FRAME_S = 0.032
# Attention's memory grows with the square of the length.
_LONGEST_RUN_S = 60


@dataclass(frozen=True)
class SoundRecipe:
    inputs: SoundInputs
    extractor: Extractor
    length: int | None
    """The samples in a run, where every run has as many."""
    hop: int | None
    """Between frames, where the sound is cut into such."""

    @property
    def rate(self) -> int:
        return self.extractor.sampling_rate

    @property
    def longest(self) -> int:
        return self.length or _LONGEST_RUN_S * self.rate

    @property
    def splits(self) -> bool:
        """Whether a longer sound gives several runs, or only its start is used."""
        return self.extractor.splits_long_sound or not self.length

    def starts(self, samples: int) -> range:
        if self.hop:
            return range(0, max(1, samples - max(0, self.longest - self.hop)), self.hop)
        # A last scrap would be a sample of next to nothing.
        scrap = min(self.rate, self.longest // 2)
        return range(0, max(1, samples - scrap) if self.splits else 1, self.longest)

    def feeds(self, sound: Sound) -> Iterator[dict[str, NDArray[Any]]]:
        steps = self.extractor.steps
        for start in self.starts(sound.size):
            part = sound[start : start + self.longest]
            length = self.length or part.size
            features = self.extractor.features(part, length)
            yield self.inputs.feed(features, steps(part.size), steps(length), self.rate)

    def origins(self, sound: Sound, run: int) -> list[Recording]:
        """None for a stream's frame, which is too short to hear."""
        if self.hop:
            return []
        part = sound[self.starts(sound.size)[run] :][: self.longest]
        kept = part[: KEPT_SECONDS * self.rate].astype(np.float16)
        return [Recording(kept.copy, self.rate, part.size / self.rate)]


def sound_recipe(reading: Reading) -> SoundRecipe:
    given = reading.preprocess if isinstance(reading.preprocess, Preprocess) else Preprocess()
    if not (inputs := sound_inputs(reading.inputs)):
        raise InvalidSamplesError(
            f"The samples are sound, but the model takes {signature(reading.inputs)}: expected "
            "one input of floats, and at most its attention mask, its length and its rate. Name "
            "any state in the option `state`, or send arrays in an .npz file."
        )
    extractor = _extractor(reading, inputs, given)
    if not extractor.window and not inputs.time_axis:
        raise InvalidSamplesError(
            f"The samples are sound, but {signature([inputs.sound])} is no waveform of one "
            "channel. Send the model with the 'preprocessor_config.json' that describes its "
            "features, or send arrays in an .npz file."
        )
    length = extractor.window or inputs.fixed_length
    hop = None
    if reading.source.withheld or given.frame or given.hop:
        length = _frame(reading, inputs, length, given, extractor.sampling_rate)
        hop = given.hop or length
    limits.SAMPLE_SIZE.check(4 * (length or 0), "The sound of one run")
    return SoundRecipe(inputs, extractor, length, hop)


def _extractor(reading: Reading, inputs: SoundInputs, given: Preprocess) -> Extractor:
    if not (processor := sound_processor(reading.source)):
        if not given.sample_rate:
            reading.warn(
                f"nothing gives the model's sample rate, so {USUAL_RATE} Hz was taken. "
                "If it wants another, set `preprocess.sample_rate`."
            )
        return Extractor(sampling_rate=given.sample_rate or USUAL_RATE)
    extractor = extractor_of(processor)
    if given.sample_rate not in (None, extractor.sampling_rate):
        raise InvalidOptionsError(
            f"`preprocess.sample_rate` is {given.sample_rate}, but {processor} says "
            f"{extractor.sampling_rate}. Leave it out: files of any rate are resampled."
        )
    if inputs.masks and isinstance(extractor, Wav2Vec2):
        return extractor.model_copy(update={"return_attention_mask": True})
    return extractor


def _frame(
    reading: Reading, inputs: SoundInputs, fixed: int | None, given: Preprocess, rate: int
) -> int:
    has_batch = len(inputs.sound.shape or ()) > 1 and (fixed_batch(inputs.sound) or 1) > 1
    if reading.source.withheld and has_batch and inputs.sound.shape != (fixed, 1):
        raise InvalidSamplesError(
            f"A sound file is one stream, but {signature([inputs.sound])} takes several at once. "
            "Export the model with a batch of 1, or send arrays in an .npz file."
        )
    if fixed and given.frame not in (None, fixed):
        raise InvalidOptionsError(
            f"`preprocess.frame` does not fit input '{inputs.sound.name}': expected {fixed} "
            f"samples, found {given.frame}. Leave the frame out."
        )
    if frame := fixed or given.frame:
        return frame
    frame = round(_USUAL_FRAME_S * rate)
    reading.warn(
        f"the model takes frames of any length, so the sound was cut into {frame} samples "
        f"({1000 * _USUAL_FRAME_S:g} ms) each. If it is fed others, set `preprocess.frame`."
    )
    return frame
