"""Chromium, and a tab of it that fails its test on a console error or an outside request."""

import re
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.conftest import lacking

# It only ends a test that hangs.
PATIENCE_MS = 90_000
_NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, no other test can start an event loop."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        lacking("There is no `chromium` on PATH.")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_NO_BACKGROUND_TRAFFIC)


class Visit:
    def __init__(self, browser, url):
        self.url = url
        self.refusals = set()
        """The statuses and network errors that the test provokes, which Chromium logs."""
        self.network = None
        self._errors, self._requests = [], []
        self.context = browser.new_context(base_url=url, viewport={"width": 1280, "height": 900})
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.on("request", lambda request: self._requests.append(request.url))
        self.context.on("weberror", lambda error: self._errors.append(str(error.error)))
        self.context.on("console", self._note)
        self.page = self.context.new_page()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()
        assert self._errors == []
        assert [url for url in self._requests if not url.startswith(f"{self.url}/")] == []

    def _note(self, message):
        is_provoked = any(re.search(f"(status of |net::){x}", message.text) for x in self.refusals)
        if message.type in ("error", "warning") and not is_provoked:
            self._errors.append(message.text)

    def log_in(self, secret):
        self.page.get_by_label("Key", exact=True).fill(secret)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def throttle_uploads(visit, bytes_per_s):
    """-1 lifts the limit."""
    if visit.network is None:
        visit.network = visit.context.new_cdp_session(visit.page)
        visit.network.send("Network.enable")
    limits = {"downloadThroughput": -1, "uploadThroughput": bytes_per_s}
    visit.network.send(
        "Network.emulateNetworkConditions", limits | {"offline": False, "latency": 0}
    )


def serious_findings(page, rules=None):
    options = {"resultTypes": ["violations"], **({"runOnly": rules} if rules else {})}
    # Loading axe takes longer than running it.
    if page.evaluate("'axe' in window"):
        violations = page.evaluate("async given => (await axe.run(given)).violations", options)
    else:
        violations = Axe().run(page, options=options).response["violations"]
    return [
        f"{page.url} {violation['id']}: {node['html']:.200} {node['failureSummary']}"
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]
