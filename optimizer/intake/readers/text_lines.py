"""Text for language models: a line, a table row or a JSON record for each sample."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.intake.json_text import is_json, json_values
from optimizer.intake.numbers import class_index_in, is_number
from optimizer.intake.reading import LABEL_TITLES, TEXT_TITLES, Piece, Reader, Reading
from optimizer.intake.tables import find_table, plain_title
from optimizer.intake.text import lines_of, text_files
from optimizer.intake.tokenizing import TextEncoder, roles_of
from optimizer.intake.uploads import UserFile, listed

_TOKENIZER = "tokenizer.json"
# What `save_pretrained` writes beside a tokenizer.
_COMPANIONS = (
    "config.json",
    "tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("text", "textpair"),
)
_TITLES = (*TEXT_TITLES, *(title for pair in _PAIRS for title in pair), *LABEL_TITLES)
_TABLE_DELIMITERS = {".csv": ";,", ".tsv": "\t"}

# A sample's place in its file, its one or two texts, and its label.
_Text = tuple[str, list[str], Any]


def _select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    tokenizers = [file for file in files if file.place.name == _TOKENIZER]
    companions = [file for file in files if file.place.name.endswith(_COMPANIONS)]
    texts = text_files([file for file in files if file not in tokenizers + companions])
    if _takes_strings(reading):
        return [
            f for f in texts if f.place.suffix.lower() not in _TABLE_DELIMITERS and not is_json(f)
        ]
    if texts and (tokenizers or roles_of(reading.inputs)) and _holds_words(texts[0], reading):
        return texts + tokenizers + companions
    return []


def _takes_strings(reading: Reading) -> bool:
    return len(reading.inputs) == 1 and reading.inputs[0].dtype.kind == "O"


def _holds_words(file: UserFile, reading: Reading) -> bool:
    """As opposed to token ids that were saved as JSON or as a table."""
    if is_json(file):
        record = next(_json_records(file), ("", {}))[1]
        has_text = any(isinstance(value, str) for value in record.values())
        return has_text and not any(name in record for name in reading.names)
    rows = [line.replace(",", " ").replace(";", " ").split() for line in islice(lines_of(file), 20)]
    rows = [row for row in rows if row]
    return any(2 * sum(map(is_number, row)) <= len(row) for row in rows[1:] or rows)


def _read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    encoder = (
        None if _takes_strings(reading) else TextEncoder(_tokenizer(files, reading), reading.inputs)
    )
    for file in files:
        if file.place.name.endswith((_TOKENIZER, *_COMPANIONS)):
            continue
        for place, texts, label in _texts(file, reading):
            if encoder:
                arrays = encoder.encode(texts)
            else:
                (spec,) = reading.inputs
                rank = 1 if spec.shape is None else len(spec.shape)
                arrays = {spec.name: np.array(texts[:1]).reshape((1,) * rank)}
            yield Piece(f"{file.name} {place}", file, arrays, _class_index(label, reading))


def _tokenizer(files: list[UserFile], reading: Reading) -> UserFile:
    """The one that came with the text, or else with the model."""
    for file in files:
        if file.place.name == _TOKENIZER:
            return file
    for folder in (reading.upload.path.parent, reading.model_folder):
        if (folder / _TOKENIZER).is_file():
            return UserFile(folder / _TOKENIZER, _TOKENIZER, reading.upload.error)
    raise reading.upload.refusal(
        f"holds text, but the model takes token ids. Send an archive of it with its {_TOKENIZER}."
    )


def _texts(file: UserFile, reading: Reading) -> Iterator[_Text]:
    if is_json(file):
        records = _json_records(file)
    elif delimiters := _TABLE_DELIMITERS.get(file.place.suffix.lower()):
        records = _table_records(file, delimiters)
    else:
        lines = enumerate(lines_of(file), 1)
        records = ((f"line {n}", {"text": line.strip()}) for n, line in lines if line.strip())
    for place, record in records:
        fields = {plain_title(key): value for key, value in record.items()}
        label = next((fields.pop(title) for title in LABEL_TITLES if title in fields), None)
        texts = _texts_in(fields)
        if texts is None:
            raise file.refusal(
                f"does not say which field on {place} is the text: expected 'text', found "
                f"{listed(record)}. Name it 'text', or a pair 'sentence1' and 'sentence2'."
            )
        if any(texts):
            yield place, texts, label
        else:
            reading.warn("left out rows whose text is empty.")


def _texts_in(fields: dict[str, Any]) -> list[str] | None:
    strings = {key: value for key, value in fields.items() if isinstance(value, str)}
    for keys in (*_PAIRS, *((title,) for title in TEXT_TITLES)):
        if all(key in strings for key in keys):
            return [strings[key] for key in keys]
    return list(strings.values()) if len(strings) == 1 else None


def _json_records(file: UserFile) -> Iterator[tuple[str, dict[str, Any]]]:
    for line, value in json_values(file):
        for number, item in enumerate(value if isinstance(value, list) else [value]):
            place = f"sample {number}" if isinstance(value, list) else f"line {line}"
            yield place, item if isinstance(item, dict) else {"text": item}


def _table_records(file: UserFile, delimiters: str) -> Iterator[tuple[str, dict[str, Any]]]:
    table = find_table(file, _TITLES, "\t" + delimiters)
    for line, cells in table.rows():
        # With no header, a number beside a text is its label.
        titles = table.header or [
            "label" if is_number(cell) and len(cells) == 2 else f"column {number + 1}"
            for number, cell in enumerate(cells)
        ]
        yield f"line {line}", dict(zip(titles, cells, strict=True))


def _class_index(label: Any, reading: Reading) -> NDArray[np.int64] | None:
    if label is None:
        return None
    if (index := class_index_in(str(label))) is not None:
        return np.array([index])
    reading.warn("ignored labels that are no class indices.")
    return None


READER = Reader(_select, _read)
