"""What the pages' scripts do, in Chromium."""

import re

from playwright.sync_api import expect

from fusewright.optimizer.options import Options
from fusewright.optimizer.reporting.render.options import dotted
from fusewright.store import jobs, keys, outbox, uploads
from fusewright.store.tables import Role, UploadKind
from tests.backends import add_upload, queue_job, transact
from tests.optimizer.reporting.render.option_sets import option_sets
from tests.web.browsing import button, file, link, throttle_uploads
from tests.web.scenes import advance, failed, finish, running, succeeded

JOB_PAGE = re.compile(r"/jobs/\w+$")


def the_job(page, backends):
    page.wait_for_url(JOB_PAGE)
    return transact(backends, jobs.get, page.url.rpartition("/")[2])


def stored_models(backends):
    found = transact(backends, uploads.search, UploadKind.MODEL, uploads.UploadQuery())
    return [upload.name for upload in found.items]


def test_the_list_updates_under_the_users_hands(page, backends):
    done, lease = succeeded(backends), running(backends)
    page.goto("/")
    page.get_by_label("Search the jobs").fill("half a wo")
    tick = page.locator(f"#job-{done}").get_by_role("checkbox")
    tick.check()
    finish(backends, lease)
    newest = queue_job(backends)
    expect(page.locator("tbody tr").first).to_have_id(f"job-{newest}")
    expect(page.locator(f"#job-{lease.job_id}")).to_contain_text("2.00x")
    expect(tick).to_be_checked()
    expect(tick).to_be_focused()
    expect(page.get_by_label("Search the jobs")).to_have_value("half a wo")


def test_a_jobs_page_follows_the_log_and_rides_out_an_outage(visit, page, backends):
    visit.refusals.add(503)
    lease = running(backends)
    url = f"{visit.url}/jobs/{lease.job_id}"
    page.goto(url)
    page.route(url, lambda route: route.fulfill(status=503))
    advance(backends, lease, "quantize", 0.4, "\n".join(f"line {n}" for n in range(40)))
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    page.unroute(url)
    advance(backends, lease, "quantize", 0.5, "the newest line")
    expect(page).to_have_title(re.compile("^50%"))
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_role("log").get_by_text("the newest line")).to_be_in_viewport()


def test_mistakes_show_beside_their_fields_before_anything_is_uploaded(page, backends):
    page.goto("/new")
    button(page, "Start the job").click()
    expect(page.locator("#model")).to_have_accessible_description(re.compile("A model is needed"))

    page.locator("#model").set_input_files(file("net.onnx", b"a model"))
    page.locator("#calibration").set_input_files(file("empty.npz", b""))
    fold = page.locator("summary", has_text="Timing")
    fold.click()
    page.get_by_label("Threads").fill("0")
    fold.click()
    button(page, "Start the job").click()
    expect(page.locator("#calibration-error")).to_contain_text("empty.npz is empty")
    expect(page.get_by_text("It must be 1 or more")).to_be_visible()
    assert stored_models(backends) == []

    button(page, "Remove: Calibration samples").click()
    page.get_by_label("Threads").fill("2")
    page.keyboard.press("Enter")
    assert the_job(page, backends).options == {"threads": 2}


def test_every_option_is_shown_and_survives_change_and_run_again(page, backends, monkeypatch):
    monkeypatch.setattr(outbox, "check_allowed", lambda *_: None)
    for options in option_sets(baseline_job=succeeded(backends)):
        page.goto(f"/jobs/{failed(backends, options)}")
        shown = page.locator(".facts .line").all_text_contents()
        labels = {"name", "version", "tags"}
        assert {line.partition(":")[0] for line in shown} == dotted(options).keys() - labels

        link(page, "Change and run again").click()
        page.wait_for_url(re.compile("again="))
        assert page.get_by_text("may pick it as its baseline").count() == ("tags" in options)
        button(page, "Start the job").click()
        # A point goes with its plan, which the form cannot take over.
        assert Options(**the_job(page, backends).options) == Options(**options | {"point": None})


def test_an_upload_shows_its_progress_and_can_be_stopped_or_refused(visit, page, backends):
    visit.refusals.add(507)
    page.goto("/new")
    page.locator("#model").set_input_files(file("net.onnx", bytes(4_000_000)))
    throttle_uploads(visit, 40_000)
    button(page, "Start the job").click()
    expect(page.locator("[data-role=model]")).to_contain_text(re.compile(r"[1-9]\d?% of 4 MB"))
    button(page, "Stop the upload").click()
    expect(page.locator("#form-status")).to_have_text("The upload was stopped.")
    assert stored_models(backends) == []

    throttle_uploads(visit, -1)
    page.locator("#model").set_input_files(file("net.onnx", b"a model"))
    full = {"status": 507, "json": {"detail": "The disk is full."}}
    page.route("**/v1/models", lambda route: route.fulfill(**full), times=1)
    button(page, "Start the job").click()
    expect(page.locator("#model-error")).to_have_text("The disk is full.")
    button(page, "Start the job").click()
    assert the_job(page, backends).model.name == "net.onnx"


def test_a_dropped_file_is_stored_and_deleted(page, backends):
    page.goto("/models")
    dropped = page.evaluate_handle(
        """() => {
            const transfer = new DataTransfer();
            transfer.items.add(new File(["a model"], "dropped.onnx"));
            return transfer;
        }"""
    )
    page.locator(".drop").dispatch_event("drop", {"dataTransfer": dropped})
    button(page, "Delete dropped.onnx").click()
    assert stored_models(backends) == ["dropped.onnx"]
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("No models yet")).to_be_visible()


def test_stored_models_are_compared_with_the_keyboard_alone(page, backends):
    for name in ("float.onnx", "int8.onnx"):
        add_upload(backends, name=name)
    page.goto("/new/comparison")

    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"Tab never reached {target}")

    tab_to(link(page, "Skip to the content"))
    page.keyboard.press("Enter")
    for side, first_letter in (("A", "f"), ("B", "i")):
        tab_to(page.get_by_label(f"Model {side}, from the stored files"))
        page.keyboard.press(first_letter)
    tab_to(button(page, "Start the comparison"))
    page.keyboard.press("Enter")
    job = the_job(page, backends)
    assert (job.model.name, job.candidate.name) == ("float.onnx", "int8.onnx")


def test_the_example_starts_with_one_click(page, backends):
    page.goto("/")
    button(page, "Try an example").click()
    job = the_job(page, backends)
    assert b"BatchNormalization" in b"".join(backends.blobs.read(job.model.sha256))
    assert job.calibration.name == "example-samples.npz"


def test_the_first_key_is_shown_and_logs_its_maker_in(page, backends):
    page.goto("/keys")
    for name, role in (("ops", Role.ADMIN), ("pipeline", Role.SUBMIT)):
        page.get_by_label("Name").fill(name)
        button(page, "Create key").click()
        expect(button(page, f"Revoke {name}")).to_be_visible()
        expect(page.get_by_label("Name")).to_be_empty()
        key = transact(backends, keys.for_secret, page.locator("#secret").inner_text())
        assert (key.name, key.role) == (name, role)
    button(page, "Revoke ops").click()
    button(page.get_by_role("dialog"), "Revoke").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_a_refused_action_says_why(visit, page, backends):
    visit.refusals.add(409)
    baseline = succeeded(backends)
    queue_job(backends, {"gate": {"baseline_job": baseline}})
    page.goto(f"/jobs/{baseline}")
    page.get_by_text("More", exact=True).click()
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_role("alert")).to_contain_text("is the baseline of")


def test_the_theme_is_remembered(page):
    page.goto("/")
    button(page, "Switch between light and dark").click()
    page.goto("/workers")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_second_press_after_a_lost_answer_gets_the_same_job(visit, page, backends):
    def lose_the_answer(route):
        route.fetch()
        route.fulfill(status=502)

    visit.refusals.add(502)
    page.goto("/")
    page.route("**/v1/jobs", lose_the_answer, times=1)
    button(page, "Try an example").click()
    expect(page.get_by_role("alert")).to_contain_text("502")
    button(page, "Try an example").click()
    page.wait_for_url(re.compile(r"/jobs/\w+"))
    assert len(transact(backends, jobs.search, jobs.JobQuery()).items) == 1


def test_the_lines_that_load_a_model_can_be_copied(visit, page, backends):
    visit.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"/jobs/{succeeded(backends)}")
    copy = button(page, "Copy the lines that load model.onnx")
    copy.click()
    expect(copy).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").endswith('Session("model.onnx")')
