"""A form field for each option. Its kind, choices and default come from `Options` itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fusewright.optimizer.options import Options

Kind = Literal["choice", "choices", "switch", "number", "numbers", "names", "json", "text"]
Schema = Mapping[str, Any]


@dataclass(frozen=True)
class Field:
    path: str
    """Such as `gate.min_speedup`."""
    kind: Kind
    choices: tuple[str, ...]
    default: Any
    label: str
    hint: str
    unit: str = ""
    placeholder: str = ""


def every_field() -> dict[str, Field]:
    schema = Options.model_json_schema()
    return {field.path: field for field in _fields_of(schema, schema["$defs"], "")}


def _fields_of(section: Schema, sections: Schema, prefix: str) -> Iterator[Field]:
    for name, schema in section["properties"].items():
        forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
        if inner := next((form["$ref"] for form in forms if "$ref" in form), None):
            yield from _fields_of(sections[inner.rpartition("/")[2]], sections, f"{prefix}{name}.")
            continue
        one = forms[0].get("items", forms[0])
        choices = tuple(one.get("enum", [one["const"]] if "const" in one else []))
        yield Field(
            path=prefix + name,
            kind=("choice" if one is forms[0] else "choices") if choices else _kind_of(forms),
            choices=choices,
            default=schema.get("default"),
            label=name.replace("_", " ").capitalize(),
            hint=schema.get("description", ""),
        )


def _kind_of(forms: list[Schema]) -> Kind:
    types = {form["type"] for form in forms}
    if "object" in types:
        return "json"
    if types & {"integer", "number"}:
        return "numbers" if "array" in types else "number"
    return "names" if "array" in types else "switch" if "boolean" in types else "text"
