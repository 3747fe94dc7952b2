"""A user's way through a real service, in Chromium. Its API cannot import NumPy or onnx."""

import json
import re

import pytest
from playwright.sync_api import expect

from testbed.processes import Service
from tests.optimizer.reports import make_report
from tests.service.stand_in_jobs import STAND_IN, submit
from tests.web.browsing import Visit, button, file, link


@pytest.fixture(scope="module")
def service(tmp_path_factory, new_deployment):
    variables = STAND_IN | new_deployment() | {"FUSEWRIGHT_LEASE_S": "30"}
    with Service(tmp_path_factory.mktemp("service"), **variables) as service:
        service.secret = service.api.post("/v1/keys", json={"name": "ops"}).json()["key"]
        service.api.headers["Authorization"] = f"Bearer {service.secret}"
        yield service


@pytest.fixture
def page(browser, service):
    with Visit(browser, str(service.api.base_url).rstrip("/")) as visit:
        visit.page.goto("/new")
        visit.log_in(service.secret)
        yield visit.page


def start(page):
    button(page, "Start the job").click()
    page.wait_for_url(re.compile(r"/jobs/\w+$"))
    return page.url.rpartition("/")[2]


def status(page):
    return page.locator("#job-head").get_by_role("status")


def test_upload_watch_read_download_and_compare(page, service, tmp_path):
    earlier = submit(service.api, version="earlier")
    signal = tmp_path / "go"
    page.locator("#model").set_input_files(file("net.onnx", b"a model"))
    page.locator("#calibration").set_input_files(file("samples.npz", b"samples"))
    page.get_by_role("radio", name="INT8").check()
    page.get_by_label("Name", exact=True).fill("wait")
    page.get_by_label("Version").fill(str(signal))
    page.locator("summary", has_text="Search").click()
    page.locator("#plan").set_input_files(file("plan.json", b"a plan"))
    expect(page.locator("#curl")).to_contain_text("-F calibration=@samples.npz")
    job_id = start(page)

    expect(page.get_by_role("log")).to_contain_text("child")
    expect(page.locator("[aria-current=step]")).to_contain_text("Fuse")
    signal.touch()
    expect(page.get_by_role("heading", name=make_report().verdict)).to_be_visible()
    expect(status(page)).to_have_text("Succeeded")

    with page.expect_download() as download:
        link(page, "Download model.onnx").click()
    seen = json.loads(download.value.path().read_text())
    assert {role: content for role, (_, content) in seen["files"].items()} == (
        {"model": "a model", "calibration": "samples", "plan": "a plan"}
    )
    assert seen["options"] == {"precision": "int8", "name": "wait", "version": str(signal)}

    link(page, "Jobs").click()
    for each in (job_id, earlier["id"]):
        page.locator(f"#job-{each}").get_by_role("checkbox").check()
    button(page, "Compare").click()
    expect(page.get_by_label("Job A")).to_have_value(earlier["id"])
    expect(page.get_by_role("heading", name="These timings are not paired")).to_be_visible()

    page.wait_for_load_state()
    button(page, "Time them together").click()
    expect(page.locator("[data-role=candidate] b")).to_have_text(f"{job_id[:8]}-model.onnx")
    # The jobs had only calibration samples, which their models were fitted to.
    expect(page.locator("[data-role=evaluation] b")).to_be_empty()


def test_cancel_run_again_and_delete(page, service):
    job = submit(service.api, "hang")
    page.goto(f"/jobs/{job['id']}")
    expect(status(page)).to_have_text("Running")
    button(page, "Cancel job").click()
    button(page, "Go back").click()
    assert service.api.get(f"/v1/jobs/{job['id']}").json()["status"] == "running"

    def cancel():
        button(page.locator("main"), "Cancel job").click()
        button(page.get_by_role("dialog"), "Cancel job").click()
        expect(status(page)).to_have_text("Cancelled")

    cancel()
    page.get_by_text("More", exact=True).click()
    with page.expect_navigation():
        button(page, "Run again unchanged").click()
    again = page.url.rpartition("/")[2]
    expect(link(page, job["id"][:8])).to_be_visible()
    cancel()
    page.get_by_text("More", exact=True).click()
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator(f"#job-{job['id']}")).to_be_visible()
    assert service.api.get(f"/v1/jobs/{again}").status_code == 404


def test_a_bad_file_says_what_to_do_and_is_replaced(page, service):
    page.locator("#model").set_input_files(file("notes.txt", b"no model"))
    page.locator("#calibration").set_input_files(file("kept.npz", b"samples"))
    page.get_by_label("Name", exact=True).fill("refuse")
    start(page)
    expect(page.get_by_role("heading", name="The model cannot be used")).to_be_visible()

    link(page, "Change and run again").click()
    expect(page.locator("#model-error")).to_contain_text("is not an ONNX model")
    page.wait_for_load_state()
    page.locator("#model").set_input_files(file("net.onnx", b"a model"))
    expect(page.locator("#model-error")).to_be_empty()
    page.get_by_label("Name", exact=True).fill("mended")
    start(page)
    expect(status(page)).to_have_text("Succeeded")
    expect(link(page, "kept.npz")).to_be_visible()

    button(page, "Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
