"""Numbers as spreadsheets spell them: 1,234.5 or 1.234,5 or 1 234,5, and never by guessing."""

import re

_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "?", "-"}
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.ASCII)
_WHOLE = re.compile(r"[+-]?\d{1,19}", re.ASCII)
_SPACED_GROUP = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{2})*(,\d{3})+(\.\d*)?", re.ASCII),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?", re.ASCII),
}
_TO_ASCII = {0x2212: "-"} | {
    full_width: chr(full_width - 0xFEE0) for full_width in range(0xFF0B, 0xFF1A)
}
_OTHER_MARK = {".": ",", ",": "."}


def number_in(cell: str, decimal_mark: str) -> int | float | None:
    """The cell's value, if it is a number when read with this decimal mark."""
    text = cell.strip().lower()
    if (decimal_mark == "." or "." not in text) and (value := _plain_number(text)) is not None:
        return value
    if text in _TRUTH:
        return _TRUTH[text]
    text = _SPACED_GROUP.sub("", text.translate(_TO_ASCII).removeprefix("'"))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    if (group_mark := _OTHER_MARK[decimal_mark]) in text:
        if not _GROUPED[decimal_mark].fullmatch(text):
            return None
        text = text.replace(group_mark, "")
    return _plain_number(text.replace(",", "."))


def _plain_number(text: str) -> int | float | None:
    if _WHOLE.fullmatch(text) and abs(int(text)) < 2**63:
        return int(text)
    return float(text) if _PLAIN.fullmatch(text) else None


def is_number(cell: str) -> bool:
    return any(number_in(cell, mark) is not None for mark in ".,")


def class_index_in(cell: str) -> int | None:
    value = number_in(cell.replace(",", "."), ".")
    return int(value) if value is not None and 0 <= value < 2**31 and value % 1 == 0 else None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def proven_mark(cell: str) -> str | None:
    """The decimal mark, where only one makes the cell a number."""
    if "." not in cell and "," not in cell:
        return None
    marks = [mark for mark in ".," if number_in(cell, mark) is not None]
    return marks[0] if len(marks) == 1 else None
