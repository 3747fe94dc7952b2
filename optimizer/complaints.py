"""What is wrong with a value, in place of Pydantic's words, which speak of Python's types."""

from collections.abc import Mapping
from typing import Any

# By how the type of Pydantic's error begins. The names in braces come from its context.
_DEMANDS = {
    "greater_than_equal": "be {ge} or more",
    "greater_than": "be above {gt}",
    "less_than_equal": "be {le} or less",
    "less_than": "be below {lt}",
    "int": "be a whole number",
    "float": "be a number",
    "finite_number": "be a finite number",
    "bool": "be true or false",
    "literal_error": "be {expected}",
    "enum": "be {expected}",
    "string_too_short": "be text of {min_length} or more characters",
    "string_too_long": "be text of at most {max_length} characters",
    "string_pattern_mismatch": "be one line without control characters",
    "string": "be text",
    "too_short": "be a list of {min_length} or more",
    "too_long": "be a list of at most {max_length}",
    "list": "be a list",
    "tuple": "be a list",
    "dict": "be an object",
    "model": "be an object",
    "url": "be an http or https URL",
    "date": "be a date, as in 2026-01-15",
}


def complaint(error: Mapping[str, Any]) -> str:
    """A clause, for one of `ValidationError.errors()`."""
    kind = error["type"]
    context = {name: str(x).removesuffix(".0") for name, x in error.get("ctx", {}).items()}
    if kind == "value_error":
        return str(error["msg"]).removeprefix("Value error, ")
    if kind == "json_invalid":
        return f"it is not valid JSON ({context['error']})"
    if kind == "missing":
        return "a value is missing"
    if kind == "extra_forbidden":
        return "there is no such field"
    demand = next((words for start, words in _DEMANDS.items() if kind.startswith(start)), None)
    if demand is None:
        return f"{error['input']!r:.60} is not valid here"
    return f"it must {demand.format_map(context)}, not {error['input']!r:.60}"
