"""The server's side of the job form."""

import json
import re
import shlex
import subprocess

import pytest
from pydantic import BaseModel

from fusewright.app.submission import COMPARISON_FIELDS, JOB_FIELDS
from fusewright.app.web import option_values
from fusewright.app.web.option_layout import OPTIMIZATION
from fusewright.app.web.wording import shown_options
from fusewright.optimizer.options import Accuracy, GateOptions, Options, Preprocess, parse_options
from fusewright.store.tables import UploadKind
from tests.app.problems import assert_problem
from tests.backends import add_upload, announce, make_key
from tests.web.scenes import succeeded

SECTIONS: dict[str, type[BaseModel]] = {
    "accuracy": Accuracy,
    "gate": GateOptions,
    "preprocess": Preprocess,
}


def review(api, fields, headers=None, **draft):
    empty = {"kind": "optimization", "origin": "http://localhost:8000", "files": {}, "stored": {}}
    answer = api.post("/dashboard/review", json=empty | draft | {"fields": fields}, headers=headers)
    return answer.raise_for_status().json()


def test_every_option_and_file_has_a_field(api):
    paths = {name for name in Options.model_fields if name not in SECTIONS}
    paths |= {f"{name}.{key}" for name, part in SECTIONS.items() for key in part.model_fields}
    shown = r'data-{}="([\w.]+)"(?![^>]* hidden)'
    for page, fields in (("/new/comparison", COMPARISON_FIELDS), ("/new", JOB_FIELDS)):
        html = api.get(page).text
        files = {name for name in fields if name != "options" and not name.endswith("_id")}
        assert set(re.findall(shown.format("role"), html)) == files
    assert set(re.findall(shown.format("field"), html)) == paths | files


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "int4", "target": "arm64", "real_hardware": True, "native": False},
        {"seed": 2**63 - 1, "time_budget_s": 0.5, "version": "007", "name": "a, b"},
        {"exclude": ["/head/*", 'odd, "name"'], "outputs": ["y"], "tags": ["x", "y z"]},
        {"shapes": [{"x": [1, 3]}, {"x": [8, 3]}], "accuracy": {"max_top1_drop": 0}},
        {"task": "text-generation", "state": {"h_out": "h"}, "accuracy": {"max_kl": 0.09}},
        {"preprocess": "yolo", "gate": {"min_speedup": 1.5, "artifact": "model.native.onnx"}},
        {"preprocess": {"preset": "yolo", "size": [320, 640], "mean": 0.5, "std": [1, 2e-05, 3]}},
    ],
)
def test_a_jobs_options_survive_the_form(options):
    stored = parse_options(options).model_dump(mode="json", exclude_unset=True)
    typed = option_values.as_typed(OPTIMIZATION.fields, stored)
    reading = option_values.read(OPTIMIZATION.fields, typed, lambda _: None)
    assert (reading.options, reading.errors) == (options, {})


@pytest.mark.parametrize(
    ("fields", "path", "words"),
    [
        ({"threads": "0"}, "threads", "It must be 1 or more, not 0"),
        ({"threads": "two"}, "threads", "'two' is not a number"),
        ({"accuracy.min_sqnr_db": "nan"}, "accuracy.min_sqnr_db", "finite number"),
        ({"shapes": "1x3x224"}, "shapes", "not valid JSON"),
        ({"shapes": '{"x": [1], "x": [2]}'}, "shapes", "repeats a key, 'x'"),
        ({"preprocess.std": "1, -1"}, "preprocess.std", "must be above 0"),
        ({"threads": "1.5"}, "threads", "It must be a whole number, not 1.5"),
        ({"preprocess.size": "1, 2, 3"}, "preprocess.size", "It must be a list of at most 2"),
        ({"version": "x" * 201}, "version", "It must be text of at most 200 characters"),
        ({"gate.baseline_job": "nope"}, "gate.baseline_job", "unknown"),
        ({"gate.max_regression_pct": "5"}, "gate.max_regression_pct", "needs a baseline"),
        ({"webhook": "https://example.test/hook"}, "webhook", "FUSEWRIGHT_WEBHOOK_HOSTS"),
        ({"native": "false", "gate.artifact": "model.native.onnx"}, "native", "built only with"),
    ],
)
def test_a_mistake_is_laid_on_its_own_field(api, fields, path, words):
    answer = review(api, {"name": "fine", **fields})
    assert list(answer["errors"]) == [path] and words in answer["errors"][path]
    assert json.loads(answer["options"])["name"] == "fine"


def test_platforms_are_ticked_and_say_which_no_worker_has(api, backends):
    announce(backends, platforms=["linux-x86_64", "macos-arm64"])
    lacking = re.findall(r"<small>([\w-]+)\. No worker", api.get("/new").text)
    assert lacking == ["linux-aarch64", "windows-x86_64"]
    assert "Libraries for linux-x86_64, macos-arm64" in api.get("/workers").text


def test_all_mistakes_show_at_once_and_spare_what_depends_on_another_field(api, backends):
    gate = {"gate.baseline_job": succeeded(backends), "gate.max_regression_pct": "2"}
    assert set(review(api, {"threads": "0", "seed": "-1", **gate})["errors"]) == {"threads", "seed"}


def test_a_comparison_may_limit_the_regression_without_a_baseline(api):
    answer = review(api, {"gate.max_regression_pct": "2"}, kind="comparison")
    assert answer["errors"] == {} and "/v1/comparisons" in answer["curl"]


def test_the_curl_line_makes_the_same_job(api, site, backends, tmp_path):
    _, headers = make_key(backends)
    model, name = 'it\'s; $a, "model".onnx', "it's; $HOME `x`"
    (tmp_path / model).write_bytes(b"a model")
    line = review(api, {"name": name}, headers, origin=site, files={"model": model})["curl"]
    key = shlex.quote(headers["Authorization"].removeprefix("Bearer "))
    script = f"FUSEWRIGHT_API_KEY={key}\n{line.replace('wait=600', 'wait=0')} --noproxy '*'"
    answer = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, check=True)
    job = json.loads(answer.stdout)
    assert job["options"] == {"name": name} and job["model_name"].startswith("it's; $a, ")


def test_a_new_version_keeps_its_baselines_samples_and_options_but_not_its_model(api, backends):
    samples = add_upload(backends, UploadKind.DATASET, "samples.npz")
    options = {"name": "net", "version": "1", "tags": ["main"]}
    job_id = succeeded(backends, options, calibration=samples)
    html = api.get(f"/new?baseline={job_id}").text
    typed = dict(re.findall(r'<input class="control"[^>]* name="([\w.]+)" value="([^"]+)"', html))
    assert typed == {"name": "net", "gate.baseline_job": job_id}
    assert re.findall(r'data-name="([^"]+)"[^>]* selected', html) == ["samples.npz"]


def test_a_webhooks_path_is_not_put_on_show():
    assert shown_options({"webhook": "https://u:p@ci.test/secret"}) == {"webhook": "ci.test/…"}


def test_the_example_is_made_once_and_again_after_it_is_deleted(api, monkeypatch):
    made = []

    def write(folder):
        made.append(folder)
        for name in ("model.onnx", "samples.npz"):
            (folder / name).write_text(name)

    monkeypatch.setattr("fusewright.app.web.example._write", write)
    first, second = (api.post("/dashboard/example").json() for _ in range(2))
    assert first == second and len(made) == 1
    api.delete(f"/v1/models/{first['model_id']}").raise_for_status()
    assert api.post("/v1/jobs", data=api.post("/dashboard/example").json()).status_code == 202
    assert len(made) == 2


def test_an_example_that_cannot_be_made_names_another_way(api, monkeypatch):
    monkeypatch.setattr("sys.executable", "false")
    assert_problem(api.post("/dashboard/example"), 503, "fusewright example DIR")
