"""Every page in Chromium: no serious axe finding in light or dark, and it fits a phone."""

from fusewright.store import keys
from fusewright.store.tables import Role, UploadKind
from tests.backends import add_upload, announce, queue_job, transact
from tests.optimizer.reporting.render.cases import frontier_report
from tests.web.browsing import serious_findings
from tests.web.scenes import failed, report_on, running, succeeded

LONG = "a_name_with_nowhere_to_break_" * 6


def flaws(page):
    page.evaluate("document.querySelectorAll('.fold, .menu').forEach(each => each.open = true)")
    page.set_viewport_size({"width": 1280, "height": 900})
    page.emulate_media(color_scheme="light")
    found = serious_findings(page)
    page.set_viewport_size({"width": 360, "height": 800})
    page.emulate_media(color_scheme="dark")
    found += serious_findings(page, ["color-contrast", "scrollable-region-focusable"])
    if (width := page.evaluate("document.documentElement.scrollWidth")) > 360:
        found.append(f"{page.url} is {width} px wide")
    return found


def test_every_page_is_accessible_and_fits_a_narrow_window(visit, page, backends):
    visit.refusals |= {403, 404}
    key, secret = transact(backends, keys.create, LONG, Role.ADMIN)
    page.goto("/")
    visit.log_in("wrong")
    found = flaws(page)
    visit.log_in(secret)
    found += flaws(page)

    announce(backends, seconds=3600)
    job = {
        "options": {"name": LONG, "version": LONG, "tags": [LONG], "exclude": [LONG]},
        "model": add_upload(backends, name=LONG),
        "calibration": add_upload(backends, UploadKind.DATASET, LONG),
        "key_id": key.id,
    }
    a, b = (
        succeeded(backends, report=frontier_report(), **job),
        succeeded(backends, report=report_on("X", noisy=True), **job),
    )
    broken, busy = failed(backends, message=LONG, **job), running(backends, **job).job_id
    queue_job(backends, {"target": "tensorrt", "real_hardware": True})
    paths = [f"/?name={LONG}", f"/jobs/{a}", f"/jobs/{broken}", f"/jobs/{busy}", "/jobs/none"]
    paths += [f"/new?again={broken}", f"/compare?a={a}&b={b}", "/history", f"/history?name={LONG}"]
    for path in (*paths, "/models", "/workers", "/keys"):
        page.goto(path)
        found += flaws(page)
    assert not found, "\n".join(found)


def test_tags_wrap_within_the_margin_and_the_curl_line_does_not_wrap(page, backends):
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(f"/jobs/{queue_job(backends, {'tags': [f'release-{n}' for n in range(9)]})}")
    lefts = [tag.bounding_box()["x"] for tag in page.locator(".meta .label-tag").all()]
    assert min(lefts) == page.locator("h1").bounding_box()["x"]
    page.goto("/new")
    assert page.locator("#curl").evaluate("box => getComputedStyle(box).whiteSpace") == "pre"
