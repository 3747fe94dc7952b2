"""`report.html`: one file that opens offline, with no script and no outside request.

`templates/result.html` is the result without the page around it, and `templates/report.css` its
style. Another page can include both through an overlay of `environment()`.
"""

import json
from functools import cache

import jinja2
from markupsafe import Markup

from optimizer import artifacts
from optimizer.render import charts, figures, text
from optimizer.report import Report


def render_html(report: Report) -> str:
    return environment().get_template("report.html").render(report=report)


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("optimizer.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
    )
    templates.globals.update(artifacts=artifacts, charts=charts, figures=figures, text=text)
    templates.filters.update(
        count=text.count,
        db=text.DECIBELS.show,
        duration=text.duration,
        file_size=text.file_size,
        json=_json,
        mb=text.MEGABYTES.show,
        ms=text.MILLISECONDS.show,
        shape=_shape,
        times=text.TIMES.show,
    )
    return templates


def _printable(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(str(value)) if is_text else value


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shape(dimensions: list[int | str | None] | None) -> str:
    if dimensions is None:
        return "of any rank"
    return "[" + ", ".join("?" if size is None else str(size) for size in dimensions) + "]"
