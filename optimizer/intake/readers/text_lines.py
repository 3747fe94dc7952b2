"""Text for language models: a line, a table row or a JSON record for each sample."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.json_text import is_json, json_texts, json_values
from fusewright.optimizer.intake.numbers import class_index_in, is_number
from fusewright.optimizer.intake.reading import LABEL_TITLES, TEXT_TITLES, Piece, Reading
from fusewright.optimizer.intake.tables import ROW_NUMBER, SUFFIXES, Table, find_table, plain_title
from fusewright.optimizer.intake.text import lines_of, text_files
from fusewright.optimizer.intake.tokenizing import TextEncoder, roles_of
from fusewright.optimizer.intake.uploads import UserFile, listed
from fusewright.optimizer.workload.origins import KEPT_CHARACTERS, Writing

_TOKENIZER = "tokenizer.json"
_SAVED_WITH_TOKENIZER = re.compile(
    r"((^|/)tokenizer|config|tokens_map|added_tokens|vocab)\.json$|(vocab|merges)\.txt$"
)
_RANKED = tuple(("query", title) for title in ("passage", "document", "doc"))
_PASSAGES = ("passages", "documents", "docs", "texts")
_PAIRS = (
    *_RANKED,
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("text", "textpair"),
)
_TITLES = (*TEXT_TITLES, *(title for pair in _PAIRS for title in pair), *LABEL_TITLES)

# A sample's place in its file, and its fields.
_Record = tuple[str, dict[str, Any]]


def select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    saved = [file for file in files if _SAVED_WITH_TOKENIZER.search(file.name)]
    texts = text_files([file for file in files if file not in saved])
    if reading.takes_one_string:
        return [file for file in texts if not is_json(file) and not _table_in(file, reading)]
    wants_tokens = roles_of(reading.inputs) or any(f.place.name == _TOKENIZER for f in saved)
    return texts + saved if texts and wants_tokens and _holds_words(texts[0], reading) else []


def _table_in(file: UserFile, reading: Reading) -> Table | None:
    """Under any other name, a table shows itself by a header, or by tabs in every line."""
    table = find_table(file, (*reading.names, *_TITLES))
    is_tabbed = table.delimiter == "\t" and all(len(row) == table.width for row in table.opening)
    is_evident = table.width > 1 and (is_tabbed or not set(table.titles).isdisjoint(_TITLES))
    return table if is_evident or file.place.suffix.lower() in SUFFIXES else None


def _holds_words(file: UserFile, reading: Reading) -> bool:
    """As opposed to token ids that were saved as JSON or as a table."""
    if is_json(file):
        record = next(_json_records(file), ("", {}))[1]
        has_text = _is_chat(record) or any(isinstance(x, str | None) for x in record.values())
        return has_text and not any(name in record for name in reading.names)
    rows = [line.replace(",", " ").replace(";", " ").split() for line in islice(lines_of(file), 20)]
    first, *rest = [row for row in rows if row] or [[""]]
    is_named = any(plain_title(cell) in {*TEXT_TITLES} - {*reading.names} for cell in first)
    return is_named or any(2 * sum(map(is_number, row)) <= len(row) for row in rest or [first])


def read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    takes_tokens = not reading.takes_one_string
    encoder = TextEncoder(_tokenizer(files, reading), reading.inputs) if takes_tokens else None
    files = [file for file in files if not _SAVED_WITH_TOKENIZER.search(file.name)]
    rows = (json_texts(file) if is_json(file) else _records(file, reading) for file in files)
    limits.SAMPLES.check_count(chain.from_iterable(rows), str(reading.upload))
    queries, widths = set[str](), set[int]()

    def written(*texts: str) -> list[Writing]:
        # One character more shows that a text was cut.
        starts = tuple(text[: KEPT_CHARACTERS + 1] for text in texts)
        return [Writing(starts, encoder.spell if encoder else None)]

    for file in files:
        for place, record in _json_records(file) if is_json(file) else _records(file, reading):
            name = f"{file.name} {place}"
            if encoder and _is_chat(record):
                yield Piece(
                    name, file, _encoded_chat(record, place, file, encoder), origins=written()
                )
                continue
            named, label = _texts_and_label(record, place, file, reading)
            texts = [*named.values()]
            is_ranked = (*named,) in _RANKED or (reading.task == "ranking" and len(texts) == 2)
            if not (all if is_ranked else any)(texts):
                reading.warn("left out rows whose text is empty.")
                continue
            if len(widths := widths | {len(texts)}) > 1:
                reading.warn("holds both pairs and single texts. Check that no row lacks a field.")
            if encoder and is_ranked and reading.task == "embedding":  # It takes each by itself.
                apart = texts[texts[0] in queries :]
                for text in apart:
                    yield Piece(name, file, encoder.encode([text]), origins=written(text))
                queries.add(texts[0])
                continue
            spec = reading.inputs[0]
            shape = (1,) * (1 if spec.shape is None else len(spec.shape))
            arrays = encoder.encode(texts) if encoder else {spec.name: np.full(shape, texts[0])}
            if (index := class_index_in(str(label))) is None and label is not None:
                reading.warn("ignored labels that are no class indices.")
            labels = None if index is None else np.array([index])
            query = texts[0] if is_ranked else None
            yield Piece(name, file, arrays, labels, query=query, origins=written(*texts))


def _encoded_chat(
    record: dict[str, Any], place: str, file: UserFile, encoder: TextEncoder
) -> dict[str, NDArray[Any]]:
    try:
        return encoder.encode([encoder.chat_template.text_of(record)], is_marked_up=True)
    except ValueError as error:
        raise file.refusal(
            f"has messages on {place} that the model's chat template refuses: {error!s:.200}. "
            "Correct or remove them."
        ) from None


def _tokenizer(files: list[UserFile], reading: Reading) -> UserFile:
    """The one that came with the text, or else with the model."""
    paths = (reading.upload.path.with_name(_TOKENIZER), reading.source.companions.get(_TOKENIZER))
    nearby = (UserFile(path, _TOKENIZER, reading.upload.error) for path in paths if path)
    for file in (*files, *nearby):
        if file.place.name == _TOKENIZER and file.path.is_file():
            return file
    raise reading.upload.refusal(
        f"holds text, but the model takes token ids. Send an archive of it with its {_TOKENIZER}, "
        "or the ids as arrays if the model has no such file."
    )


def _texts_and_label(
    record: dict[str, Any], place: str, file: UserFile, reading: Reading
) -> tuple[dict[str, str], Any]:
    fields = {plain_title(key): value for key, value in record.items()}
    label = next((fields.pop(title) for title in LABEL_TITLES if title in fields), None)
    strings = [k for k, v in fields.items() if isinstance(v, str) and not ROW_NUMBER.fullmatch(k)]
    singles = [*((title,) for title in TEXT_TITLES), strings if len(strings) == 1 else ()]
    choices: Sequence[Sequence[str]] = (*_PAIRS, *singles)
    if reading.task == "ranking":  # Elsewhere, a query may only say how a text was found.
        choices = (("query", "text"), *choices)
    keys = next((keys for keys in choices if keys and all(key in fields for key in keys)), ())
    if not keys or not all(isinstance(fields[key], str | None) for key in keys):
        raise file.refusal(
            f"does not say which field on {place} is the text: expected 'text', found "
            f"{listed(record)}. Name it 'text', or a pair 'sentence1' and 'sentence2', "
            "or 'query' and 'passage'."
        )
    if unused := [key for key in strings if key not in keys]:
        reading.warn(f"read the text from {listed(keys)}, and ignored {listed(unused)}.")
    return {key: fields[key] or "" for key in keys}, label


def _json_records(file: UserFile) -> Iterator[_Record]:
    for line, value in json_values(file):
        are_many = isinstance(value, list) and not _are_messages(value)
        items = value if are_many else [value]
        limits.SAMPLES.check(len(items), str(file))
        for number, item in enumerate(items):
            yield from _records_in(f"sample {number}" if are_many else f"line {line}", item)


def _records_in(place: str, item: Any) -> Iterator[_Record]:
    """A chat's messages may go by any name. A list of texts or passages gives one for each."""
    record = item if isinstance(item, dict) else {"text": item}
    lists = {plain_title(key): value for key, value in record.items() if isinstance(value, list)}
    others = {*map(plain_title, record)} - lists.keys()
    has_text, field = not others.isdisjoint(TEXT_TITLES), "passage" if "query" in others else "text"
    chats = (x for title, x in lists.items() if title == "messages" or not has_text)
    texts = next(filter(None, map(lists.get, _PASSAGES)), None)
    if messages := next(filter(_are_messages, chats), None):
        yield place, record | {"messages": messages}
    elif texts and (field == "passage" or not has_text):
        for at, text in enumerate(texts):
            text = text.get("text", text) if isinstance(text, dict) else text
            yield f"{place}, {field} {at}", record | {field: text}
    else:
        yield place, record


def _are_messages(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], dict) and items[0].keys() >= {"role", "content"}


def _is_chat(record: dict[str, Any]) -> bool:
    return isinstance(record.get("messages"), list)


def _records(file: UserFile, reading: Reading) -> Iterator[_Record]:
    if not (table := _table_in(file, reading)):
        for line, text in enumerate(map(str.strip, lines_of(file)), 1):
            if line == 1 and text.lower() in TEXT_TITLES:
                reading.warn(f"took '{text}' for a sample. If it is a header, remove it.")
            if text:
                yield f"line {line}", {"text": text}
        return
    table.column(title for title in _TITLES if table.titles.count(title) > 1)
    table.warn_of_guesses(reading.warn)
    # With no header, a number beside a text is its label.
    titles = table.header or [
        "label" if is_number(cell) and table.width == 2 else f"column {number + 1}"
        for number, cell in enumerate(table.opening[0][: table.width])
    ]
    for line, cells in table.rows():
        yield f"line {line}", dict(zip(titles, cells, strict=True))
