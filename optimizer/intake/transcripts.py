"""What is truly said in each sound file, from the text files that lie with them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import PurePosixPath

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.json_text import is_json, json_values
from fusewright.optimizer.intake.kinds import Kind
from fusewright.optimizer.intake.tables import find_table, plain_title
from fusewright.optimizer.intake.text import lines_of
from fusewright.optimizer.intake.uploads import UserFile, listed

_LISTS = re.compile(
    r"(?i)(metadata|manifest|transcript(ion)?s?)\.(csv|tsv|jsonl?)|.*\.trans\.txt|transcripts\.txt"
)
_NAME_TITLES = ("filename", "file", "path", "audiofilepath", "wavfilename", "audio", "id")
_TEXT_TITLES = ("text", "transcription", "sentence", "transcript")

_Warn = Callable[[str], None]
_Path = tuple[str, ...]


def transcript_files(files: Sequence[UserFile], sounds: Sequence[UserFile]) -> list[UserFile]:
    stems = {_stem(sound) for sound in sounds}
    return [
        file
        for file in files
        if file.kind in (Kind.TEXT, Kind.EMPTY)
        and (_is_list(file) or (file.place.suffix.lower() == ".txt" and _stem(file) in stems))
    ]


def transcripts_of(sounds: Sequence[UserFile], texts: Sequence[UserFile], warn: _Warn) -> list[str]:
    """One for each, or none. A text of the sound's own name goes before a list."""
    own = {_stem(file): file for file in texts if not _is_list(file)}
    by_name: dict[str, list[tuple[_Path, str]]] = defaultdict(list)
    for file in filter(_is_list, texts):
        for number, (name, text) in enumerate(_entries(file, warn), 1):
            limits.SAMPLES.check(number, str(file))
            if path := _parts(name):
                by_name[path[-1]].append(((*_parts(file.name)[:-1], *path), text))
    found = {
        sound.name: "".join(lines_of(own[stem]))
        if (stem := _stem(sound)) in own
        else _listed_text(sound, by_name)
        for sound in sounds
    }
    if texts and (missing := [name for name, text in found.items() if text is None]):
        warn(
            f"ignored the transcripts, since {listed(missing)} has none, or several. "
            "Give every file one."
        )
        return []
    return [" ".join(text.split()) for text in found.values() if text is not None]


def _is_list(file: UserFile) -> bool:
    return bool(_LISTS.fullmatch(file.place.name))


def _parts(name: str) -> _Path:
    """macOS spells an accent in a file's name as a character of its own."""
    return PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/"))).parts


def _stem(file: UserFile) -> _Path:
    return _parts(file.name.removesuffix(file.place.suffix))


def _listed_text(sound: UserFile, by_name: dict[str, list[tuple[_Path, str]]]) -> str | None:
    """Of the entry whose path ends most like the sound's: lists start anywhere."""
    by_likeness: dict[int, set[str]] = defaultdict(set)
    for own in (_parts(sound.name), _stem(sound)):
        for path, text in by_name.get(own[-1], ()):
            same = (a == b for a, b in zip(own[::-1], path[::-1], strict=False))
            by_likeness[[*same, False].index(False) + (path == own)].add(text)
    best = by_likeness[max(by_likeness, default=0)]
    return best.pop() if len(best) == 1 else None


def _entries(file: UserFile, warn: _Warn) -> Iterator[tuple[str, str]]:
    """Each a sound's name and its text."""
    if file.kind is Kind.EMPTY:
        return
    if file.place.suffix.lower() == ".txt":  # As LibriSpeech has it.
        lines = (line.split(maxsplit=1) for line in lines_of(file))
        yield from ((words[0], "".join(words[1:])) for words in lines if words)
        return
    for record in _records(file):
        name, text = (
            next((record[title] for title in titles if title in record), None)
            for titles in (_NAME_TITLES, _TEXT_TITLES)
        )
        if isinstance(name, str | int) and isinstance(text, str | int):
            yield str(name), str(text)
        else:
            warn(f"'{file.name}' has rows without a 'file_name' and a 'text'.")


def _records(file: UserFile) -> Iterator[Mapping[str, object]]:
    if is_json(file):
        values = (value if isinstance(value, list) else [value] for _, value in json_values(file))
        for item in chain.from_iterable(values):
            yield {plain_title(k): v for k, v in item.items()} if isinstance(item, dict) else {}
        return
    table = find_table(file, (*_NAME_TITLES, *_TEXT_TITLES))
    if table.delimiter == "|" and not table.header:  # As LJSpeech has it, with bare quotes.
        rows = (line.split("|") for line in lines_of(file) if line.strip())
        yield from (dict(zip(("id", "text"), cells, strict=False)) for cells in rows)
    else:
        yield from (dict(zip(table.titles, cells, strict=False)) for _, cells in table.rows())
