"""JSON documents and JSON Lines, parsed within the limits."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.text import lines_of
from fusewright.optimizer.intake.uploads import UserFile
from fusewright.optimizer.unique_keys import unique_keys

_NO_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder(
    object_pairs_hook=unique_keys,
    parse_int=lambda digits: int(digits) if len(digits) < 20 else float(digits),
)


def is_json(file: UserFile) -> bool:
    opening = file.head().decode(file.encoding, "ignore").lstrip("\ufeff").lstrip()
    if file.place.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return not opening[:1].isalnum()
    return bool(re.match(r'\{\s*["}]|\[\s*([\[{"\]]|(-?[\d.eE+-]+|true|false)\s*[,\]])', opening))


def json_texts(file: UserFile) -> Iterator[tuple[int, str]]:
    """Each of JSON Lines, or else the whole document, with the line on which it starts."""
    lines = ((number, line) for number, line in enumerate(lines_of(file), 1) if line.strip())
    opening = list(islice(lines, 2))
    try:
        if len(opening) == 2:
            _DECODER.raw_decode(opening[0][1].lstrip())
    except (ValueError, RecursionError):
        limits.JSON_DOCUMENT.check(file.size, str(file))
        return iter([(1, "".join(lines_of(file)))])
    return chain(opening, lines)


def json_document(file: UserFile) -> Any:
    return next(json_values(file), (0, None))[1]


def json_values(file: UserFile) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line on which it starts."""
    for first_line, text in json_texts(file):
        text, line, end, counted = text.rstrip(), first_line, 0, 0
        while start := _NO_SPACE.search(text, end):
            line, counted = line + text.count("\n", counted, start.start()), start.start()
            try:
                value, end = _DECODER.raw_decode(text, counted)
            except RecursionError:
                limits.NESTING.check(limits.NESTING.most + 1, str(file))
            except json.JSONDecodeError as error:
                raise file.refusal(
                    f"is not valid JSON: {error.msg} on line {first_line + error.lineno - 1}, "
                    f"column {error.colno}. Correct it, or check that the file is complete."
                ) from None
            except ValueError as error:
                raise file.refusal(f"is ambiguous from line {line}: {error}.") from None
            yield line, value
