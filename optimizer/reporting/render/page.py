"""The result page: as `report.html`, and as a fragment for the dashboard. It has no script.

This module needs only pydantic and Jinja2, so that the API can import it.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from fusewright.optimizer import artifacts, text
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render import (
    charts,
    checks,
    examples,
    figures,
    files,
    flow,
    precisions,
    rankings,
)
from fusewright.optimizer.reporting.render.options import given_options


def render_result(report: Report, urls: Mapping[str, str], *, embedded: bool = False) -> Markup:
    """One `<div class="fw-result">`, which `stylesheet()` styles. It has no inline style.

    `urls` maps the name of each artifact that can be downloaded to its address. If `embedded`,
    the page around it has the `<h1>` with the name and version, and handles `data-copy` buttons.
    """
    template = _templates().get_template("result.html")
    others = files.other_files(report, urls)
    return Markup(template.render(report=report, urls=urls, other_files=others, embedded=embedded))


@cache
def tokens_css() -> str:
    """Custom properties on `:root`: the colours for light and dark, type and spacing."""
    return _read("tokens.css")


@cache
def stylesheet() -> str:
    """The tokens, then the result's rules, which apply within `.fw-result` alone."""
    rules = "\n".join(map(_read, ("result.css", "flow.css", "examples.css")))
    return f"{tokens_css()}\n.fw-result {{\n{rules}}}\n"


def render_html(report: Report, urls: Mapping[str, str] | None = None) -> str:
    """One file that opens offline. By default it links to the artifacts that lie beside it."""
    result = render_result(report, files.neighbours(report) if urls is None else urls)
    template = _templates().get_template("report.html")
    return template.render(report=report, result=result, stylesheet=Markup(stylesheet()))


def _read(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text("utf-8")


def escaping_templates(package: str, *, lstrip_blocks: bool = False) -> jinja2.Environment:
    """A package's templates, in which every value stays text, with filters for the units."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=lstrip_blocks,
    )
    templates.globals.update(figures=figures, text=text)
    templates.filters.update(
        count=text.count,
        db=text.DECIBELS.show,
        file_size=text.file_size,
        ms=text.MILLISECONDS.show,
        times=text.TIMES.show,
    )
    return templates


@cache
def _templates() -> jinja2.Environment:
    templates = escaping_templates("fusewright.optimizer.reporting.render")
    templates.globals.update(
        artifacts=artifacts,
        charts=charts,
        checks=checks,
        examples=examples,
        files=files,
        flow=flow,
        given_options=given_options,
        precisions=precisions,
        rankings=rankings,
    )
    templates.filters.update(
        duration=text.duration, json=_json, mb=text.MEGABYTES.show, shape=_shape
    )
    return templates


def _printable(value: object) -> object:
    """A name cannot hide text, or turn the rest of its line around."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(str(value)) if is_text else value


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shape(dimensions: list[int | str | None] | None) -> str:
    if dimensions is None:
        return "of any rank"
    return "[" + ", ".join("?" if size is None else str(size) for size in dimensions) + "]"
