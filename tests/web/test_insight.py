"""The pages that look across jobs: compare, history, files and workers."""

import re

import pytest
from sqlalchemy import update

from fusewright import client
from fusewright.app.web.pages import history as history_page
from fusewright.app.web.trends import trends_of
from fusewright.cli.job_text import table_of
from fusewright.store import history, jobs
from fusewright.store.tables import Job, UploadKind
from tests.app.problems import assert_problem
from tests.backends import add_upload, announce, queue_job, stored_blobs, transact
from tests.optimizer.reports import (
    RELEASED_INCONCLUSIVE_GATE,
    make_fidelity,
    make_layer,
    make_report,
    make_summary,
)
from tests.web.scenes import NOT_TIMED, failed, next_page, report_on, running, succeeded, text_of


def compared(api, a, b):
    return text_of(api.get("/compare", params={"a": a, "b": b}))


def test_timings_of_two_jobs_are_never_called_a_difference(api, backends):
    a = succeeded(backends)
    b = succeeded(backends, report=report_on("Other CPU", optimized_ms=6.0, size_bytes=5_850_000))
    words = compared(api, a, b)
    assert "These timings are not paired" in words and "with different CPUs" in words
    assert "12.0 ms from 24.0 ms 6.00 ms from 24.0 ms not paired" in words
    assert "11.7 MB 5.85 MB -50.0%" in words
    assert "different CPUs" not in compared(api, a, a)


def test_fidelity_differs_only_where_the_intervals_part(api, backends):
    a, near, far = (
        succeeded(backends, report=report_on("CPU", fidelity=make_fidelity(sqnr_db)))
        for sqnr_db in (20, 20.5, 15)
    )
    assert "20.5 dB 20.1 to 20.9 dB intervals overlap" in compared(api, a, near)
    assert "15.0 dB 14.6 to 15.4 dB lower" in compared(api, a, far)


def test_differences_in_options_samples_and_layers_are_named(api, backends):
    a = succeeded(backends)
    report = make_report(layers=[make_layer("stem", precision="fp32"), make_layer("block1.conv")])
    samples = add_upload(backends, UploadKind.DATASET, "night.npz")
    words = compared(api, a, succeeded(backends, {"exclude": ["stem"]}, report, evaluation=samples))
    assert 'exclude default ["stem"] differs' in words and "on different samples" in words
    assert "2 layers in common, and the precision differs in 1." in words
    assert "stem Conv INT8 FP32" in words


def test_generated_inputs_are_not_called_samples(api, backends):
    counts = {"calibration": 0, "held_out": 4, "evaluation": 4, "generated": True}
    a, b = (succeeded(backends, {"name": "net"}, make_report(samples=counts)) for _ in range(2))
    assert "on inputs that each job generated for itself" in compared(api, a, b)
    assert "generated inputs for A, and real samples for B" in compared(api, a, succeeded(backends))
    assert "on 200 generated inputs" in text_of(api.get("/history?name=net"))


def test_a_job_and_its_point_were_judged_on_the_same_samples(api, backends):
    report, plan = make_report(seed=0), (add_upload(backends).sha256, "frontier.json")
    a = succeeded(backends, {"name": "net"}, report)
    b = succeeded(backends, {"name": "net", "point": 3}, report, plan=plan)
    assert "on the same samples" in compared(api, a, b)
    assert "quantized · point 3" in text_of(api.get("/history?name=net"))


def test_history_shows_a_failed_version_and_keeps_shapes_apart(api, backends):
    for version, rows in (("1", 1), ("2", 8), ("3", 1)):
        report = report_on("CPU", timed_shapes=[{"x": [rows, 3]}])
        succeeded(backends, {"name": "net", "version": version}, report)
    failed(backends, {"name": "net", "version": "4"})
    words = text_of(api.get("/history?name=net"))
    assert re.search(r"Without a result .* 4 \w{8} Failed It is text", words)
    assert re.findall(r"(\d) results? Timed at x \D*(\d)", words) == [("2", "1"), ("1", "8")]
    assert "4 failed" in text_of(api.get("/history"))


@pytest.mark.parametrize(
    ("versions", "labels"),
    [
        (["2026.12.01", "2026.12.15"], ["2026.12.01", "2026.12.15"]),
        (["release-2026.12.01", "release-2026.12.15"], ["…-2026.12.01", "…-2026.12.15"]),
        (["0a1b2c3d4e5f-dirty", "9f8e7d6c5b4a-dirty"], ["0a1b2c3d4e5…", "9f8e7d6c5b4…"]),
    ],
)
def test_a_charts_labels_tell_versions_apart(api, backends, versions, labels):
    for version in versions:
        succeeded(backends, {"name": "net", "version": version})
    drawn = re.findall(r'text-anchor="middle">([^<]+)', api.get("/history?name=net").text)
    assert drawn[:2] == labels[::-1]


def test_a_baseline_gives_the_paired_figure(api, backends):
    a = succeeded(backends)
    percent = {"value": -12.5, "interval": (-14, -11), "samples": 30}
    report = make_report(regression={"artifact": "model.onnx", "percent": percent})
    b = succeeded(backends, {"gate": {"baseline_job": a}}, report)
    assert re.search("B had A as its baseline.* 12.5% less time", compared(api, a, b))
    assert "A had B as its baseline" in compared(api, b, a)
    assert "These timings are not paired" in compared(api, succeeded(backends), b)


def test_a_job_that_was_not_timed_can_be_compared(api, backends):
    untimed = succeeded(backends, report=report_on("Test CPU", **NOT_TIMED))
    words = compared(api, succeeded(backends), untimed)
    assert "12.0 ms from 24.0 ms not measured" in words and "not delivered" in words
    assert "B was not timed" in words and "Each job timed" not in words
    words = compared(api, untimed, untimed)
    assert "Neither job was timed" in words and "with 95% intervals" not in words


def test_only_two_delivered_models_can_be_compared(api, backends):
    a = succeeded(backends)
    assert "is failed" in text_of(api.get(f"/compare?a={a}&b={failed(backends)}"), 422)
    assert "tick two" in text_of(api.get("/compare", params={"job": [a] * 3}), 422)
    assert "Nothing to compare yet" in text_of(api.get(f"/compare?a={a}"))


def test_timing_together_copies_nothing_and_outlives_the_jobs(api, backends):
    a, b = succeeded(backends), succeeded(backends)
    before = stored_blobs(backends)
    url = api.post("/dashboard/pair", params={"a": a, "b": b}).json()["url"]
    assert stored_blobs(backends) == before
    delivered = api.get(f"/v1/jobs/{b}").json()["artifacts"][0]["sha256"]
    api.delete(f"/v1/jobs/{b}").raise_for_status()
    candidate = re.search(r"candidate_id=(\w+)", url)[1]
    assert api.get(f"/v1/models/{candidate}").json()["sha256"] == delivered


def test_models_with_other_inputs_are_not_offered_for_timing_together(api, backends):
    a = succeeded(backends)
    other = make_report(model=make_report().model.model_copy(update={"inputs": []}))
    assert "Time them together" in compared(api, a, a)
    assert "Time them together" not in compared(api, a, succeeded(backends, report=other))


def test_a_model_in_two_files_is_not_offered_for_timing_together(api, backends):
    a, huge = succeeded(backends), succeeded(backends, files={"model.onnx.data": "weights"})
    assert "Time them together" not in compared(api, a, huge)
    assert_problem(api.post(f"/dashboard/pair?a={a}&b={huge}"), 409, "as one archive")


def test_a_trend_never_mixes_cpus_and_runs_from_old_to_new(api, backends):
    for version, cpu, summary in [
        ("1", "Zen", {"optimized_ms": 20.0}),
        ("2", "Graviton", NOT_TIMED),
        ("3", "Zen", {"optimized_ms": 10.0, "noisy": True}),
    ]:
        succeeded(backends, {"name": "net", "version": version}, report_on(cpu, **summary))
    succeeded(backends, {"name": "net"}, candidate=add_upload(backends))
    found = transact(backends, jobs.search, jobs.JobQuery()).items
    zen, graviton = trends_of(transact(backends, history.runs, found))

    old, new = next(c for c in zen.charts if c.title == "Latency").series["portable"]
    assert (old.caption, new.caption) == ("1: 20.0 ms", "3: 10.0 ms")
    assert old.x < new.x and old.y < new.y and (old.is_noisy, new.is_noisy) == (False, True)
    assert [chart.title for chart in graviton.charts] == ["SQNR"]
    words = text_of(api.get("/history?name=net"))
    assert re.search("Zen 1 thread · target cpu · 2 results.*Graviton.*not measured", words)


def test_names_are_paged_and_searched_and_show_their_newest_result(api, backends, monkeypatch):
    monkeypatch.setattr(history_page, "_NAMES", 2)
    for version in ("old", "new"):
        succeeded(backends, {"name": "a", "version": version})
    for name in ("a", "b", "c%", None):
        queue_job(backends, {"name": name})
    first = api.get("/history")
    assert re.search("a 3 jobs new 2.00x.* b 1 job No result yet", text_of(first))
    for page in (api.get(next_page(first)), api.get("/history?q=%25")):
        assert re.findall(r"(\S+) \d jobs?", text_of(page)) == ["c%"] and not next_page(page)


def test_a_file_counts_its_jobs_and_can_be_deleted_only_without_any(api, backends):
    used, spare = (add_upload(backends, UploadKind.DATASET, name) for name in ("used", "spare"))
    queue_job(backends, calibration=used, evaluation=used)
    queue_job(backends, evaluation=used)
    page = api.get("/datasets")
    assert "7 bytes 2 jobs" in text_of(page)
    assert re.findall(r'data-url="/v1/datasets/(\w+)"', page.text) == [spare.id]
    for query in ("SPA", spare.id[:12]):
        assert re.findall(r'id="file-(\w{32})"', api.get(f"/datasets?q={query}").text) == [spare.id]


def test_workers_show_their_jobs_and_the_queue_what_it_waits_for(api, backends):
    assert "No worker is online" in text_of(api.get("/workers"))
    announce(backends)
    announce(backends, seconds=-1, id="gone")
    running(backends, {"name": "in-hand"})
    for real_hardware in (False, True):
        queue_job(backends, {"target": "arm64", "real_hardware": real_hardware})
    words = text_of(api.get("/workers"))
    assert "Online 1 worker Running 1 job Queued 2 jobs" in words
    assert re.search("busy in-hand Test CPU.* gone .* offline", words)
    assert re.search("its turn, on a stand-in.* No worker with real arm64", words)


def test_a_job_that_was_stored_without_a_verdict_is_inconclusive_everywhere(api, backends):
    job_id = succeeded(backends, {"name": "net"}, make_report(gate=RELEASED_INCONCLUSIVE_GATE))
    as_released = update(Job).values(gate=RELEASED_INCONCLUSIVE_GATE)
    transact(backends, lambda session: session.execute(as_released))

    document = api.get(f"/v1/jobs/{job_id}").json()

    assert document["gate"]["passed"] and document["gate"]["verdict"] == "inconclusive"
    in_client = client.Job.model_validate(document)
    assert in_client.passed and in_client.gate.samples_needed == 130
    assert "inconclusive" in table_of([in_client])[1]
    for path in ("/", "/history", "/history?name=net"):
        assert "inconclusive needs about 130 samples" in text_of(api.get(path))
    assert "Done, but the gate is inconclusive" in text_of(api.get(f"/jobs/{job_id}"))
    assert "Gate inconclusive" in compared(api, job_id, job_id)


def test_a_caution_shows_in_the_list_and_beside_another_job(api, backends):
    cautions = ["The search expected less."]
    report = make_report(cautions=cautions, summary=make_summary(cautions=cautions))
    job_id = succeeded(backends, report=report)

    assert "passed with 1 caution" in text_of(api.get("/"))
    assert f"Caution {cautions[0]}" in compared(api, job_id, job_id)
