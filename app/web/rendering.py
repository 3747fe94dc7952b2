"""From a template to a response, with what every page has in common."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from fusewright.app.access import Caller
from fusewright.app.web import assets, wording
from fusewright.optimizer.reporting.render.page import escaping_templates
from fusewright.store.tables import Role

_THEME_COOKIE = "fusewright_theme"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "media-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    # Not `no-referrer`, under which a form posts with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def render(
    request: Request,
    template: str,
    *,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    **values: Any,
) -> HTMLResponse:
    # Missing on the login page, and where a request is refused before it is identified.
    caller: Caller | None = getattr(request.state, "caller", None)
    theme = request.cookies.get(_THEME_COOKIE)
    page = _templates().get_template(template)
    html = page.render(
        caller=caller,
        may_submit=caller is not None and caller.role.includes(Role.SUBMIT),
        theme=theme if theme in ("light", "dark") else None,
        **values,
    )
    return HTMLResponse(html, status, {**_HEADERS, **(headers or {})})


@cache
def _templates() -> jinja2.Environment:
    templates = escaping_templates("fusewright.app.web", lstrip_blocks=True)
    templates.globals.update(asset=assets.url_of, link=wording.link, wording=wording)
    templates.filters.update(
        ago=wording.ago, duration=wording.duration, prose=wording.prose, utc=wording.utc
    )
    return templates
