"""In Chromium: a page and its forms agree after Back, and nothing is lost or done twice."""

import os
import re

from playwright.sync_api import expect

from fusewright.app.web.pages import job_list
from fusewright.store import jobs, keys
from fusewright.store.tables import Role, UploadKind
from tests.backends import add_upload, transact
from tests.web.browsing import button, file, link, throttle_uploads
from tests.web.scenes import succeeded
from tests.web.test_scripts import stored_models, the_job


def test_after_back_the_form_sends_what_it_shows(page, backends):
    earlier, model = succeeded(backends), add_upload(backends, name="new.onnx")
    samples = add_upload(backends, UploadKind.DATASET, "samples.npz")
    page.goto(f"/new?again={earlier}")
    page.get_by_label("Model, from the stored files").select_option(model.id)
    page.get_by_label("Calibration samples, from the stored files").select_option(samples.id)
    page.get_by_label("Version").fill("2")
    button(page, "Start the job").click()
    first = the_job(page, backends)
    add_upload(backends, name="newer.onnx")
    page.go_back()
    expect(page.locator("#curl")).to_contain_text(samples.id)
    expect(page.get_by_label("Model, from the stored files")).to_have_value(model.id)
    button(page, "Start the job").click()
    second = the_job(page, backends)
    assert second.id != first.id
    assert (second.model_id, second.calibration_id, second.version) == (model.id, samples.id, "2")


def test_ticks_stay_with_their_jobs_across_pages_and_back(page, backends, monkeypatch):
    monkeypatch.setattr(job_list, "_PAGE", 2)
    old, _, new = (succeeded(backends) for _ in range(3))
    page.goto("/")
    page.locator(f"#job-{new}").get_by_role("checkbox").check()
    link(page, "Older").click()
    page.wait_for_url(re.compile("cursor="))
    page.locator(f"#job-{old}").get_by_role("checkbox").check()
    link(page, "Newest").click()
    expect(page.locator(f"#job-{new}").get_by_role("checkbox")).to_be_checked()
    button(page, "Compare").click()
    expect(page.get_by_label("Job A")).to_have_value(old)
    expect(page.get_by_label("Job B")).to_have_value(new)

    newest = succeeded(backends)
    page.go_back()
    expect(page.locator(f"#job-{newest}").get_by_role("checkbox")).not_to_be_checked()
    expect(page.locator("tbody :checked")).to_have_value(new)
    page.get_by_role("button", name=re.compile(f"Untick.*{old[:8]}")).click()
    expect(page.get_by_text("Tick one more")).to_be_visible()


def test_after_back_no_field_holds_what_was_undone(page, backends):
    a, b, c = (succeeded(backends, {"tags": [tag]}) for tag in "abc")
    page.goto("/")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Tag", exact=True).fill("a")
    button(page, "Apply").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("#by-tag")).to_be_empty()

    page.goto(f"/compare?a={a}&b={b}")
    page.get_by_label("Job B").select_option(c)
    button(page, "Compare").click()
    expect(page).to_have_url(re.compile(c))
    page.go_back()
    expect(page.get_by_label("Job B")).to_have_value(b)


def test_the_tabs_keep_a_filled_form(page, backends):
    page.goto("/new")
    page.locator("#model").set_input_files(file("notes.txt", b"notes"))
    expect(page.get_by_text("Its name is not that of a model")).to_be_visible()
    page.locator("#model").set_input_files(file("a.onnx", b"a model"))
    page.locator("#calibration").set_input_files(file("samples.npz", b"samples"))
    page.get_by_label("Version").fill("7")
    page.get_by_role("radio", name="INT8").check()
    for tab in ("Judge two models", "Optimize a model"):
        link(page, tab).click()
    expect(page.locator("#curl")).to_contain_text(re.compile("samples.npz.*int8", re.S))
    link(page, "Judge two models").click()
    expect(page).to_have_url(re.compile("/new/comparison$"))
    page.get_by_label("Model B", exact=True).set_input_files(file("b.onnx", b"another"))
    button(page, "Start the comparison").click()
    job = the_job(page, backends)
    assert {role: x.name for role, x in job.uploads.items()} == {
        "model": "a.onnx",
        "candidate": "b.onnx",
    }
    assert job.options == {"version": "7"}


def test_a_file_that_was_saved_again_is_not_taken_for_an_outage(visit, page, tmp_path):
    visit.refusals.add("ERR_UPLOAD_FILE_CHANGED")
    (path := tmp_path / "net.onnx").write_bytes(b"a model")
    page.goto("/new")
    page.locator("#model").set_input_files(path)
    expect(page.locator("#curl")).to_contain_text("net.onnx")
    path.write_bytes(b"a better model")
    os.utime(path, (0, 1e9))
    button(page, "Start the job").click()
    expect(page.locator("#model-error")).to_contain_text("net.onnx was changed or moved")


def test_a_second_file_does_not_end_a_running_upload(visit, page, backends):
    page.goto("/models")
    throttle_uploads(visit, 40_000)
    page.locator("#file").set_input_files(file("first.onnx", bytes(4_000_000)))
    expect(page.locator(".drop")).to_contain_text("% of 4 MB")
    page.locator("#file").set_input_files(file("second.onnx", b"a model"))
    expect(page.locator("#file-error")).to_contain_text("first.onnx is still on its way")
    throttle_uploads(visit, -1)
    expect(page.get_by_text("first.onnx is stored")).to_be_visible()
    assert stored_models(backends) == ["first.onnx"]

    button(page, "Delete first.onnx").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("first.onnx is stored")).to_be_hidden()


def test_a_keys_secret_goes_when_the_key_is_revoked(visit, page, backends):
    _, secret = transact(backends, keys.create, "ops", Role.ADMIN)
    page.goto("/keys")
    visit.log_in(secret)
    page.get_by_label("Name").fill("brief")
    button(page, "Create key").click()
    button(page, "Revoke brief").click()
    expect(page.get_by_text("Copy the key now")).to_be_visible()
    button(page.get_by_role("dialog"), "Revoke").click()
    expect(page.get_by_text("Copy the key now")).to_be_hidden()


def test_the_menu_leaves_its_button_free_and_its_action_runs_once(page, backends):
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"/jobs/{succeeded(backends)}")
    more = page.get_by_text("More", exact=True)
    more.click()
    opener, menu = more.bounding_box(), page.locator(".menu-list").bounding_box()
    assert menu["y"] >= opener["y"] + opener["height"]

    # An answer without content leaves the old page in place, as a slow one does for a while.
    page.route(re.compile(r"(?<!/v1)/jobs/\w+$"), lambda route: route.fulfill(status=204))
    again = button(page, "Run again unchanged")
    with page.expect_request(lambda request: request.is_navigation_request()):
        again.click()
    expect(again).to_have_attribute("aria-disabled", "true")
    again.dispatch_event("click")
    assert len(transact(backends, jobs.search, jobs.JobQuery()).items) == 2
