"""From what was typed into a form to options, and back."""

import csv
import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fusewright.app.web.option_fields import Field
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.options import Options, parse_options
from fusewright.optimizer.reporting.render.options import dotted
from fusewright.optimizer.unique_keys import unique_keys

_PREAMBLE = re.compile(r"^Invalid options: ([\w.]+: )?")


@dataclass(frozen=True)
class CheckedOptions:
    options: dict[str, Any]
    """Those that are valid and differ from their default."""
    errors: dict[str, str]
    """By the field's path."""


def read(
    fields: Sequence[Field], typed: Mapping[str, str], check: Callable[[Options], None]
) -> CheckedOptions:
    """`check` raises InvalidOptionsError for what `Options` cannot know."""
    values: dict[str, Any] = {}
    errors = {}
    for field in fields:
        try:
            if given := typed.get(field.path, "").strip():
                value = _parse(field, given)
                values |= {field.path: value} if value != field.default else {}
        except InvalidOptionsError as error:
            errors[field.path] = str(error)
    if _complaint(values, check):
        # One at a time, so that a clash between two is laid on the later one.
        accepted: dict[str, Any] = {}
        for path, value in values.items():
            if complaint := _complaint(accepted | {path: value}, check):
                errors[path] = complaint
            else:
                accepted[path] = value
        values = accepted
    return CheckedOptions(_nested(values), errors)


def as_typed(fields: Sequence[Field], options: Mapping[str, Any]) -> dict[str, str]:
    """What to put into a form so that `read` gives these options."""
    values = dotted(options)
    given = (field for field in fields if values.get(field.path, field.default) != field.default)
    return {field.path: _show(field, values[field.path]) for field in given}


def _parse(field: Field, given: str) -> Any:
    match field.kind:
        case "switch":
            return given == "true"
        case "number":
            return _number(given)
        case "numbers":
            numbers = [_number(part) for part in re.findall(r"[^\s,x\[\]]+", given)]
            return numbers[0] if len(numbers) == 1 else numbers
        case "names" | "choices":
            try:
                names = next(csv.reader([given], skipinitialspace=True))
            except csv.Error:
                raise InvalidOptionsError("Write the names on one line, with commas.") from None
            return [name.strip() for name in names if name.strip()]
        case "json":
            try:
                return json.loads(given, object_pairs_hook=unique_keys)
            except (ValueError, RecursionError) as error:
                cause = "" if isinstance(error, json.JSONDecodeError) else f" ({error})"
                problem = f"This is not valid JSON{cause}. Write it as in {field.placeholder}."
                raise InvalidOptionsError(problem) from None
    return given


def _number(given: str) -> float:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(given)
    raise InvalidOptionsError(f"'{given:.40}' is not a number. Write digits, without a unit.")


def _show(field: Field, value: Any) -> str:
    if field.kind in ("names", "choices"):
        return ", ".join(map(_quoted, value))
    if field.kind in ("number", "numbers"):
        numbers = value if isinstance(value, list) else [value]
        return ", ".join(str(number).removesuffix(".0") for number in numbers)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _quoted(name: str) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([name])
    return line.getvalue()


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for path, value in values.items():
        section, _, key = path.rpartition(".")
        (options.setdefault(section, {}) if section else options)[key] = value
    if list(options.get("preprocess", {})) == ["preset"]:
        options["preprocess"] = options["preprocess"]["preset"]
    return options


def _complaint(values: Mapping[str, Any], check: Callable[[Options], None]) -> str | None:
    try:
        check(parse_options(_nested(values)))
    except InvalidOptionsError as error:
        message, is_bare = _PREAMBLE.subn("", str(error))
        return message[0].upper() + message[1:] if is_bare else message
    return None
