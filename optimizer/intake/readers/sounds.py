"""Sound files, with their transcripts. The decoder is loaded only for these."""

import re
from collections.abc import Iterator, Sequence

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.kinds import Kind
from fusewright.optimizer.intake.processors import sound_processor
from fusewright.optimizer.intake.reading import Piece, Reading
from fusewright.optimizer.intake.sound_inputs import sound_inputs
from fusewright.optimizer.intake.text import text_files
from fusewright.optimizer.intake.transcripts import transcript_files, transcripts_of
from fusewright.optimizer.intake.uploads import UserFile, listed

OPTIONS = ("sample_rate", "frame", "hop")
"""The fields of `preprocess` that are for sound."""

_NAMED_AS_SOUND = re.compile(r"(?i).*\.(wav|flac|mp3|og[ga]|opus|aiff?|m4a|aac|3gp|wma|amr)")
_CONVERT = "Convert it to WAV or FLAC, as with `ffmpeg -i FILE sound.wav`."


def select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    if not any(file.kind is Kind.SOUND or _needs_converting(file) for file in files):
        return []
    sounds = list(filter(_is_sound, files))
    transcripts = transcript_files(files, sounds)
    others = [*text_files(files), *(file for file in files if file.kind is Kind.IMAGE)]
    if not sound_inputs(reading.inputs):  # A voice, say, is fed the texts of its recordings.
        return [] if others else sounds
    # A stray recording among tables or images does not make them a set of sounds.
    if len({*others} - {*transcripts}) >= len(sounds):
        processor = sound_processor(reading.source)
        if not (processor and "sampling_rate" in processor.settings):
            return []
    return sounds + transcripts


def _needs_converting(file: UserFile) -> bool:
    """MP4's brands do not tell sound from video."""
    return file.kind is Kind.OTHER_SOUND or (file.kind is Kind.OTHER_IMAGE and _is_sound(file))


def _is_sound(file: UserFile) -> bool:
    """The name counts too: a damaged file must be refused, not passed over."""
    return file.kind in (Kind.SOUND, Kind.OTHER_SOUND) or bool(_NAMED_AS_SOUND.fullmatch(file.name))


def read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    from fusewright.optimizer.intake.recordings import decode_sound
    from fusewright.optimizer.intake.sound_runs import sound_recipe

    sounds = list(filter(_is_sound, files))
    for file in filter(_needs_converting, sounds):
        raise file.refusal(f"cannot be decoded: it is {Kind.OTHER_SOUND.value}. {_CONVERT}")
    recipe = sound_recipe(reading)
    texts = [] if recipe.hop else [file for file in files if not _is_sound(file)]
    transcripts = transcripts_of(sounds, texts, reading.warn)
    # A first pass refuses a bad file before any work is done, and shows which are too long.
    lengths = {file: decode_sound(file, recipe.rate, reading.warn).size for file in sounds}
    limits.SAMPLES.check(sum(len(recipe.starts(n)) for n in lengths.values()), str(reading.upload))
    long = [file.name for file, length in lengths.items() if length > recipe.longest]
    if long and not recipe.hop:
        span = f"{recipe.longest / recipe.rate:.4g} s"
        done = f"cut {listed(long)} into parts of {span}, each a sample"
        done = done if recipe.splits else f"used only the first {span} of {listed(long)}"
        lost = ", and so ignored all transcripts. Send shorter files" if transcripts else ""
        reading.warn(f"{done}{lost}.")
        transcripts = []
    for index, file in enumerate(sounds):
        sound = decode_sound(file, recipe.rate, reading.warn)
        transcript = transcripts[index] if transcripts else None
        is_whole = len(recipe.starts(sound.size)) == 1
        for number, feed in enumerate(recipe.feeds(sound)):
            part = "" if is_whole else f" {'frame' if recipe.hop else 'part'} {number}"
            origins = recipe.origins(sound, number)
            yield Piece(f"{file.name}{part}", file, feed, transcript=transcript, origins=origins)
