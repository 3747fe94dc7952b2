"""From a result to the next job: another point of its frontier, or the option that would help."""

import re

from playwright.sync_api import expect

from fusewright.store import jobs
from tests.app.problems import assert_problem
from tests.backends import make_key, transact
from tests.optimizer.reporting.render.cases import frontier_report
from tests.optimizer.reports import make_report
from tests.web.browsing import button, link
from tests.web.scenes import succeeded, text_of
from tests.web.test_scripts import the_job

FRONTIER = {"frontier.json": "the plans"}


def test_a_point_makes_a_job_with_the_frontier_as_its_plan(api, backends):
    options = {"name": "net", "threads": 2, "tags": ["main"]}
    earlier = succeeded(backends, options, frontier_report(), FRONTIER)
    job = api.post(f"/v1/jobs/{earlier}/points/5").json()
    assert (job["options"], job["retry_of"]) == ({"name": "net", "threads": 2, "point": 5}, earlier)
    plan = transact(backends, jobs.get, job["id"]).plan_sha256
    assert b"".join(backends.blobs.read(plan)) == b"the plans"
    assert_problem(api.post(f"/v1/jobs/{earlier}/points/2"), 404, "Its other points: 3, 5, 6.")
    assert_problem(api.post(f"/v1/jobs/{job['id']}/points/5"), 409, "still queued")
    without_plan = {"model_id": job["model_id"], "options": '{"point": 5}'}
    refused = api.post("/v1/jobs", data=without_plan)
    assert_problem(refused, 422, "frontier.json as the plan", "invalid_options")


def test_a_reader_is_told_how_but_gets_no_button(api, backends):
    path = f"/jobs/{succeeded(backends, None, frontier_report(), FRONTIER)}"
    page = api.get(path, headers=make_key(backends, "read")[1])
    assert "/points/" not in page.text and '"point": 3' in text_of(page)


def test_a_point_of_the_plot_starts_its_job(page, backends):
    page.goto(f"/jobs/{succeeded(backends, None, frontier_report(), FRONTIER)}")
    expect(page.get_by_role("button", name=re.compile("Deliver point"))).to_have_count(3)
    page.locator("g[data-url$='/6'] .guess").click()
    expect(page.get_by_role("dialog")).to_contain_text("Its figures here are estimates")
    with page.expect_navigation():
        button(page.get_by_role("dialog"), "Start the job").click()
    assert the_job(page, backends).options == {"point": 6}


def test_the_option_that_would_help_is_one_click_away(page, backends):
    change = {"precision": "auto", "exclude": [], "accuracy": {"min_sqnr_db": 12}}
    report = make_report(
        held_back={"cause": "The budget.", "remedy": "Ease it.", "options": change}
    )
    page.goto(
        f"/jobs/{succeeded(backends, {'precision': 'fp32', 'exclude': ['a'], 'seed': 3}, report)}"
    )
    expect(page.locator(".verdict")).to_contain_text("What held it back. The budget.")
    link(page, "Run again with that").click()
    page.wait_for_url(re.compile("change="))
    button(page, "Start the job").click()
    assert the_job(page, backends).options == {"seed": 3, "accuracy": {"min_sqnr_db": 12}}
