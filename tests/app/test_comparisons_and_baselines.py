import json
from concurrent.futures import ThreadPoolExecutor

from tests.app.problems import assert_problem
from tests.backends import queue_job

MODEL, CANDIDATE = ("a.onnx", b"one model"), ("b.onnx", b"another")


def submit_with_gate(api, **gate):
    return api.post(
        "/v1/jobs", files={"model": MODEL}, data={"options": json.dumps({"gate": gate})}
    )


def test_a_comparison_is_a_job_that_holds_on_to_both_models(api):
    job = api.post("/v1/comparisons", files={"model": MODEL, "candidate": CANDIDATE}).json()
    assert (job["kind"], job["model_name"], job["candidate_name"]) == (
        "comparison",
        "a.onnx",
        "b.onnx",
    )
    assert_problem(api.delete(f"/v1/models/{job['candidate_id']}"), 409, "in use")
    api.post(f"/v1/jobs/{job['id']}/cancel")
    again = api.post(f"/v1/jobs/{job['id']}/retry").json()
    assert (again["kind"], again["candidate_id"]) == ("comparison", job["candidate_id"])


def test_a_comparison_needs_a_candidate_and_takes_no_calibration(api):
    response = api.post("/v1/comparisons", files={"model": MODEL})
    assert_problem(response, 422, "-F candidate=@FILE", "invalid_model")
    response = api.post("/v1/comparisons", files={"model": MODEL, "calibration": b"samples"})
    assert_problem(response, 422, "Unknown field 'calibration'")


def test_only_a_job_that_succeeded_can_be_a_baseline(api, backends, finished):
    assert submit_with_gate(api, baseline_job=finished.rpartition("/")[2]).status_code == 202
    for gate, complaint in (
        ({"baseline_job": "none"}, "baseline_job is unknown"),
        ({"baseline_job": queue_job(backends)}, "is queued, so it has no model"),
        ({"max_regression_pct": 5}, "needs a baseline"),
    ):
        assert_problem(submit_with_gate(api, **gate), 422, complaint, "invalid_options")


def test_a_comparison_may_limit_regression_but_has_no_other_baseline(api):
    def compare(**gate):
        files, options = {"model": MODEL, "candidate": CANDIDATE}, json.dumps({"gate": gate})
        return api.post("/v1/comparisons", files=files, data={"options": options})

    assert compare(max_regression_pct=5).status_code == 202
    assert_problem(compare(baseline_job="any"), 422, "its first model", "invalid_options")


def test_requests_that_hold_the_same_files_in_other_roles_do_not_block_each_other(api):
    def compare(number):
        roles = ("model", "candidate") if number % 2 else ("candidate", "model")
        return api.post("/v1/comparisons", files=dict(zip(roles, (MODEL, CANDIDATE), strict=True)))

    with ThreadPoolExecutor(4) as pool:
        assert {response.status_code for response in pool.map(compare, range(16))} == {202}
