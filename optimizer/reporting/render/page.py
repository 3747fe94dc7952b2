"""The result page: as `report.html`, and as a fragment for the dashboard. It reads without scripts.

This module needs only pydantic and Jinja2, so that the API can import it.
"""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from fusewright.optimizer import artifacts, text
from fusewright.optimizer.report import Layer, Report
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


@dataclass(frozen=True)
class Actions:
    """The addresses behind a result's buttons, where a service shows it."""

    deliver: str
    """Posting there, with a point's number added, starts the job that delivers it."""
    form: str
    """The form for the same job again. Its parameter `change` takes other options as JSON."""


def render_result(
    report: Report,
    urls: Mapping[str, str],
    *,
    embedded: bool = False,
    actions: Actions | None = None,
) -> Markup:
    """One `<div class="fw-result">`, which `stylesheet()` styles. It has no inline style.

    `urls` maps the name of each artifact to its address. With a blank one, the file is only
    named. If `embedded`, the page around it has the `<h1>` with the name and version, and handles
    `data-copy` and `data-method` buttons.
    """
    template = _templates().get_template("result.html")
    return Markup(
        template.render(
            report=report,
            urls=urls,
            links={name: url for name, url in urls.items() if url},
            other_files=files.other_files(report, urls),
            embedded=embedded,
            actions=actions,
        )
    )


def render_layer_pairs(pairs: Sequence[tuple[Layer, Layer]]) -> Markup:
    """The same layers in two jobs' models, as a fragment like that of `render_result`."""
    return Markup(_templates().get_template("layer_pairs.html").render(pairs=pairs))


@cache
def script() -> str:
    """It sorts and filters tables."""
    return _read("result.js")


@cache
def content_policy() -> str:
    """Of `report.html`: it loads nothing, and runs that one script."""
    digest = base64.b64encode(hashlib.sha256(script().encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; media-src data:; base-uri 'none'; form-action 'none'"
    )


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
    """One file that opens offline. By default it names the artifacts that lie beside it."""
    result = render_result(report, files.neighbours(report) if urls is None else urls)
    template = _templates().get_template("report.html")
    return template.render(
        report=report,
        result=result,
        stylesheet=Markup(stylesheet()),
        script=Markup(script()),
        policy=Markup(content_policy()),
    )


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
