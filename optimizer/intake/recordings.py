"""Decodes a sound file to one channel at the model's rate, with full scale at 1."""

import re
from collections.abc import Callable
from io import FileIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.kinds import Kind
from fusewright.optimizer.intake.uploads import UserFile

Sound = NDArray[np.float32]

_BLOCK_VALUES = 2**18
_RATES = range(100, 10_000_001)
# Lossy codecs and mixers overshoot a little. Integers that were saved as floats go far beyond.
_LOUDEST = 16
# A writer that cannot seek back leaves a size of about 2 or 4 GiB in the header.
_UNKNOWN_SIZE = 0x7FFF0000
_UNKNOWN_FRAMES = 2**62
# libsndfile reads what it can of a damaged file, and only its log tells.
_SHORT_DATA = re.compile(r"(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)")
_BROKEN_OGG = re.compile(r"(?is)reports a hole|\A(?=.*junk after the last)(?=.*end-of-stream)")


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Or soundfile seeks after each block, which garbles MP3 and fails on a piped FLAC."""
        return False


def decode_sound(file: UserFile, rate: int, warn: Callable[[str], None]) -> Sound:
    if file.kind is not Kind.SOUND:
        raise file.refusal(f"is no sound file: it is {file.kind.value}. Replace or remove it.")
    with file.reading(), FileIO(file.path) as stream:
        try:
            with _Decoder(stream.fileno(), closefd=False) as decoder:
                sound, frames = _decoded(decoder, file, rate)
                unread = file.size - stream.tell() if decoder.format in ("MP3", "OGG") else 0
                if _has_gaps(decoder, frames, stream):
                    raise file.damaged("a part of its sound is missing")
        except soundfile.SoundFileError:
            raise file.refusal(
                "is truncated or damaged, or in a codec that is not read. "
                "Save it again as WAV or FLAC."
            ) from None
    if not sound.size:
        raise file.refusal("holds no sound. Check that it was recorded and saved in full.")
    if unread > 1024 + file.size // 20:
        warn(
            f"read only the first {sound.size / rate:.1f} s of '{file.name}', whose header does "
            "not cover the rest. Convert it to WAV or FLAC."
        )
    return sound


def _decoded(decoder: _Decoder, file: UserFile, rate: int) -> tuple[Sound, int]:
    """With its length before resampling. A header need not give that, so blocks are counted."""
    if decoder.samplerate not in _RATES:
        raise file.damaged(f"it gives a rate of {decoder.samplerate:,} Hz")

    def check(frames: int) -> None:
        limits.SOUND.check(frames // decoder.samplerate, str(file))
        limits.SOUND_SIZE.check(4 * frames * decoder.channels, str(file))
        limits.SAMPLE_SIZE.check(4 * frames * rate // decoder.samplerate, str(file))

    check(decoder.frames if decoder.frames < _UNKNOWN_FRAMES else 0)
    resampler = soxr.ResampleStream(decoder.samplerate, rate, 1)
    parts, frames, is_last = [], 0, False
    while not is_last:
        # Asked for more than the header gives, libsndfile decodes that and drops it unnoticed.
        wanted = min(_BLOCK_VALUES // decoder.channels, decoder.frames - frames)
        block = decoder.read(wanted, "float32", always_2d=True)
        frames, is_last = frames + len(block), not len(block)
        check(frames)
        if not (peak := np.abs(block).max(initial=0)) <= _LOUDEST:
            raise file.refusal(f"has values up to {peak:g}. Scale the sound to lie within ±1.")
        mono = block.mean(1)
        parts.append(
            mono if rate == decoder.samplerate else resampler.resample_chunk(mono, is_last)
        )
    return np.concatenate(parts), frames


def _has_gaps(decoder: _Decoder, frames: int, stream: FileIO) -> bool:
    if sizes := _SHORT_DATA.search(decoder.extra_info):
        # Some writers count the header too.
        return int(sizes[2]) + 64 < int(sizes[1]) < _UNKNOWN_SIZE
    if decoder.format == "OGG" and _BROKEN_OGG.search(decoder.extra_info):
        return True
    is_short = frames < 0.99 * decoder.frames and decoder.frames < _UNKNOWN_FRAMES
    return bool(is_short) and (decoder.format != "MP3" or _states_its_length(stream))


def _states_its_length(mp3: FileIO) -> bool:
    """In a first frame after any ID3 tag. Otherwise the decoder estimates it from the size."""
    mp3.seek(0)
    head = mp3.read(10)
    if head.startswith(b"ID3"):
        mp3.seek(10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1])))
    return bool(re.search(b"Xing|Info", mp3.read(64)))
