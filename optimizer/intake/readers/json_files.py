"""JSON and JSON Lines: stacked arrays by input name, or a record or an array for each sample."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.json_text import is_json, json_texts, json_values
from fusewright.optimizer.intake.reading import LABELS, Piece, Reading
from fusewright.optimizer.intake.stacking import cut_into_runs
from fusewright.optimizer.intake.text import text_files
from fusewright.optimizer.intake.uploads import UserFile

# The keys under which model servers and data tools put the samples.
_WRAPPERS = ("instances", "inputs", "samples", "data", "records", "rows", "items")


def select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    texts = text_files(files, ".jsonl", ".ndjson", ".csv", ".tsv")
    return [file for file in texts if is_json(file)]


def read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    limits.SAMPLES.check_count(chain.from_iterable(map(json_texts, files)), str(reading.upload))
    for file in files:
        values = json_values(file)
        opening = list(islice(values, 2))
        if len(opening) == 1:
            yield from _read_document(opening[0][1], file, reading, is_one=len(files) > 1)
        else:
            for line, value in chain(opening, values):
                yield from _read_sample(value, f"{file.name} line {line}", file, reading)


def _read_document(
    document: Any, file: UserFile, reading: Reading, *, is_one: bool
) -> Iterator[Piece]:
    document = _unwrapped(document, reading)
    records: list[Any] | None
    if isinstance(document, list) and any(isinstance(item, dict) for item in document):
        records = document
    else:
        named = _named(document, str(file), reading)
        records = _ragged_records(named)
        if records is None:
            arrays = _arrays(named, str(file), reading)
            yield from cut_into_runs(arrays, file, reading, file.name, is_one=is_one)
            return
    limits.SAMPLES.check(len(records), str(file))
    for number, record in enumerate(records):
        yield from _read_sample(record, f"{file.name} sample {number}", file, reading)


def _read_sample(value: Any, name: str, file: UserFile, reading: Reading) -> Iterator[Piece]:
    subject = Piece(name, file, {}).subject
    arrays = _arrays(_named(_unwrapped(value, reading), subject, reading), subject, reading)
    return cut_into_runs(arrays, file, reading, name, is_one=True)


def _unwrapped(value: Any, reading: Reading) -> Any:
    while isinstance(value, dict) and not any(name in value for name in reading.names):
        key = next((key for key in _WRAPPERS if isinstance(value.get(key), list | dict)), None)
        if key is None:
            break
        inner = value[key]
        labels = {name: value[name] for name in (LABELS, "label") if name in value}
        if labels and len(reading.inputs) == 1 and not isinstance(inner, dict):
            is_array = not any(isinstance(item, dict) for item in inner)
            inner = {reading.names[0]: inner} if is_array else inner
        if labels and not isinstance(inner, dict):
            reading.warn(f"ignored the labels beside '{key}'. Put each one inside its record.")
        value = inner | labels if isinstance(inner, dict) else inner
    return value


def _named(value: Any, subject: str, reading: Reading) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {reading.only_input(subject, "an unnamed array").name: value}
    if "label" not in reading.names and LABELS not in value:
        value = {LABELS if key == "label" else key: item for key, item in value.items()}
    reading.require_inputs(value, subject, "key")
    return {key: item for key, item in value.items() if key in (*reading.names, LABELS)}


def _ragged_records(named: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Lists of samples that differ in length, such as unpadded token ids, as one record each."""
    columns = list(named.values())
    if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return None
    lengths = [{len(item) for item in column if isinstance(item, list)} for column in columns]
    if not any(len(distinct) > 1 for distinct in lengths):
        return None
    return [dict(zip(named, items, strict=True)) for items in zip(*columns, strict=True)]


def _arrays(named: dict[str, Any], subject: str, reading: Reading) -> dict[str, NDArray[Any]]:
    texts = {spec.name for spec in reading.inputs if spec.dtype.kind == "O"}
    return {key: _array(value, key in texts, f"{subject}: '{key}'") for key, value in named.items()}


def _array(value: Any, is_text: bool, where: str) -> NDArray[Any]:
    # As objects first: a string array would pad every item to the longest.
    with suppress(ValueError):
        items = np.array(value, object)
        types = set(map(type, items.reshape(-1)))
        if items.ndim <= 30 and not types & {list, dict}:
            if types <= {str} and is_text:
                return items
            if types & {str, type(None)} and not is_text:
                return _as_numbers(items, where)
            if type(None) in types:
                raise InvalidSamplesError(f"{where} holds null. Remove or fill in missing values.")
            if types <= {bool, int, float}:
                return np.array(value, np.float64 if float in types else None)
    raise InvalidSamplesError(
        f"{where} is not a regular array. Send nested lists of equal lengths that hold only "
        f"{'strings' if is_text else 'numbers'}."
    )


def _as_numbers(items: NDArray[Any], where: str) -> NDArray[np.float64]:
    """Quoted numbers count as numbers, and null as NaN."""
    try:
        return items.astype(np.float64)
    except ValueError as error:
        raise InvalidSamplesError(f"{where} must hold numbers: {error!s:.120}.") from None
