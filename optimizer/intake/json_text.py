"""JSON documents and JSON Lines, parsed within the limits."""

import json
import re
from collections.abc import Iterator
from typing import Any

from optimizer.intake import limits
from optimizer.intake.text import lines_of, opening_of
from optimizer.intake.uploads import UserFile

_SPACE = re.compile(r"\s*")


def is_json(file: UserFile) -> bool:
    opening = opening_of(file)
    if file.place.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return not opening[:1].isalnum()
    return bool(re.match(r'\{\s*["}]|\[\s*([\[{"\]]|(-?[\d.eE+-]+|true|false)\s*[,\]])', opening))


def json_values(file: UserFile) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line on which it starts."""
    texts: Iterator[tuple[int, str]]
    texts = ((number, line) for number, line in enumerate(lines_of(file), 1) if line.strip())
    number, first = next(texts, (1, ""))
    try:
        try:
            yield from list(_parse(first, number, file))
        except json.JSONDecodeError:
            # The first value spans lines, so this is a document and not JSON Lines.
            texts = iter([(1, _joined(lines_of(file), file))])
        for number, text in texts:
            yield from _parse(text.rstrip(), number, file)
    except json.JSONDecodeError as error:
        raise file.refusal(
            f"is not valid JSON: {error.msg} on line {number + error.lineno - 1}, column "
            f"{error.colno}. Correct it, or check that the file is complete."
        ) from None


def _joined(lines: Iterator[str], file: UserFile) -> str:
    text = bytearray()
    for line in lines:
        text += line.encode()
        if len(text) > limits.JSON_DOCUMENT.most:
            limits.JSON_DOCUMENT.check(len(text), str(file))
    return text.decode()


def _parse(text: str, line: int, file: UserFile) -> Iterator[tuple[int, Any]]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise file.refusal(f"repeats a key in the value on line {line}. Keep one of each.")
        return members

    decoder = json.JSONDecoder(object_pairs_hook=unique, parse_int=_integer)
    end = counted = 0
    while (start := _skip(text, end)) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            limits.NESTING.check(limits.NESTING.most + 1, str(file))
        yield line, value


def _skip(text: str, position: int) -> int:
    return match.end() if (match := _SPACE.match(text, position)) else position


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 20 else float(digits)
