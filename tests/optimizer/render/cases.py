"""Reports at the edges of the schema."""

import re

from optimizer.report import Report
from tests.optimizer.reports import make_report

# Syntax of HTML, XML, Markdown, Rich and Jinja, then characters that act instead of showing.
ODD_NAME = '<b id="x">]]>&amp;\'[red]|*a* _b_ `c` [d](e) {{ 7 }} :cat:\n\x00\x1b[2J\u202e\uffff'
ODD_NAME_AS_SHOWN = ODD_NAME.split("\n")[0] + r"\n\x00\x1b[2J\u202e\uffff"

_FIXED_CHOICES = {"kind", "role", "outcome", "precision", "created_at"}
_KEYED_BY_NAME = {"output_sqnr_db", "shapes", "options"}


def odd_report():
    """Every free text of the report, and every key that a model names, is ODD_NAME."""

    def replace(value, key=None):
        if isinstance(value, dict):
            if key in _KEYED_BY_NAME and "timings" not in value:
                return {ODD_NAME: replace(next(iter(value.values())))}
            return {k: v if k in _FIXED_CHOICES else replace(v, k) for k, v in value.items()}
        if isinstance(value, list):
            return [replace(item, key) for item in value]
        return ODD_NAME if isinstance(value, str) else value

    fields = replace(make_report().model_dump(mode="json"))
    fields["options"]["name"] = fields["fusions"][0]["left_out"] = ODD_NAME
    fields["summary"]["fidelity"]["output_sqnr_db"]["second"] = 30
    fields["native_verification"]["layers"][0]["problem"] = ODD_NAME
    return Report.model_validate(fields)


def sparse_reports():
    """One report for each field that may be null or empty, with that field so; then all at once."""
    everything = make_report().model_dump(mode="json")
    for place, blank in _blankable(make_report()):
        fields = make_report().model_dump(mode="json")
        for document in (fields, everything):
            _assign(document, place, blank)
        yield Report.model_validate(fields)
    yield Report.model_validate(everything)


def leaks_python(text):
    return re.search(r"\b(None|nan|inf|Undefined)\b", text)


def _blankable(record, place=()):
    for name, field in type(record).model_fields.items():
        value, here = getattr(record, name), (*place, name)
        children = {(0,): value[0]} if isinstance(value, list) and value else {(): value}
        for index, child in children.items():
            if hasattr(type(child), "model_fields"):
                yield from _blankable(child, (*here, *index))
        if type(None) in getattr(field.annotation, "__args__", ()):
            yield here, None
        elif isinstance(value, list | dict):
            yield here, type(value)()


def _assign(document, place, value):
    for step in place[:-1]:
        document = document[step]
    document[place[-1]] = value
