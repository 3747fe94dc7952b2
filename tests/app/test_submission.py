import errno
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusewright.store import jobs
from tests.app.problems import assert_problem
from tests.backends import announce, stored_blobs, take_wake_ups, transact, with_settings

MODEL = ("model", ("net.onnx", b"a model"))
SAMPLES = ("calibration", ("samples.npz", b"samples"))
MULTIPART = {"content-type": "multipart/form-data; boundary=cut"}
PART = b'--cut\r\nContent-Disposition: form-data; name="model"; filename="net.onnx"\r\n\r\n'


def text(field, value):
    return field, (None, value)


def submit(api, *parts, **keywords):
    return api.post("/v1/jobs", files=parts, **keywords)


def assert_nothing_stored(api, backends):
    for path in ("/v1/jobs", "/v1/models", "/v1/datasets"):
        assert api.get(path).json()["items"] == []
    assert stored_blobs(backends) == set()
    assert list(backends.settings.scratch_dir.iterdir()) == []


def test_a_job_is_stored_before_a_worker_is_woken(api, backends, monkeypatch):
    announce(backends)
    wake, seen = backends.queue.wake, []

    def watched(job_id, target):
        seen.append(transact(backends, jobs.status_of, job_id))
        wake(job_id, target)

    monkeypatch.setattr(backends.queue, "wake", watched)
    response = submit(api, MODEL, SAMPLES, text("options", '{"name": "net", "tags": ["a", "a"]}'))
    job = response.json()
    assert response.status_code == 202
    assert api.get(response.headers["location"]).json() == job
    assert (job["status"], job["progress"], job["artifacts"]) == ("queued", 0, [])
    assert job["stage"] is job["error"] is job["summary"] is job["gate"] is None
    assert (job["name"], job["model_name"]) == ("net", "net.onnx")
    assert (seen, take_wake_ups(backends)) == (["queued"], [job["id"]])
    dataset = api.get(f"/v1/datasets/{job['calibration_id']}").json()
    assert b"".join(backends.blobs.read(dataset["sha256"])) == b"samples"


def test_a_broker_that_is_down_only_delays_the_job(api, backends, monkeypatch):
    monkeypatch.setattr(backends.queue.celery, "send_task", lambda *_, **__: 1 / 0)
    assert submit(api, MODEL).status_code == 202


@pytest.mark.parametrize(
    "options",
    [
        text("options", '{"threads": 2}'),
        ("options", ("options.json", b'{"threads": 2}\n')),
        ("options", ("from-windows.json", b'\xef\xbb\xbf{"threads": 2}\r\n')),
    ],
)
def test_options_come_as_text_or_as_a_file(api, options):
    assert submit(api, options, MODEL).json()["options"] == {"threads": 2}


@pytest.mark.parametrize("name", [None, "mine.json"])
def test_a_plan_comes_as_text_or_as_a_file_and_a_retry_keeps_it(api, backends, name):
    first = submit(api, MODEL, ("plan", (name, b"{}"))).json()["id"]
    api.post(f"/v1/jobs/{first}/cancel")
    for job_id in (first, api.post(f"/v1/jobs/{first}/retry").json()["id"]):
        job = transact(backends, jobs.get, job_id)
        assert job.plan_sha256 == hashlib.sha256(b"{}").hexdigest()
        assert job.plan_name == (name or "plan")


def test_blank_fields_count_as_absent(api):
    blanks = [text("model_id", ""), text("options", ""), ("calibration", ("", b""))]
    job = submit(api, MODEL, *blanks).json()
    assert (job["calibration_id"], job["options"]) == (None, {})


def test_stored_files_are_named_by_id_in_either_encoding(api):
    first = submit(api, MODEL, SAMPLES).json()
    ids = {"model_id": first["model_id"], "evaluation_id": first["calibration_id"]}
    for response in (api.post("/v1/jobs", data=ids), submit(api, *map(text, ids, ids.values()))):
        assert response.status_code == 202
        assert ids.items() <= response.json().items()
    mixed_up = api.post("/v1/jobs", data={"model_id": first["calibration_id"]})
    assert_problem(mixed_up, 404, "No model has the id")


@pytest.mark.parametrize(
    ("parts", "status", "detail", "code"),
    [
        ([SAMPLES], 422, "needs a model", "invalid_model"),
        ([("model", ("net.onnx", b""))], 422, "'net.onnx' is empty", "invalid_model"),
        ([MODEL, ("evaluation", ("e.npz", b""))], 422, "'e.npz' is empty", "invalid_samples"),
        ([MODEL, ("plan", ("p.json", b""))], 422, "plan is empty", "invalid_options"),
        ([text("model", "net.onnx")], 422, "-F model=@FILE", None),
        ([MODEL, MODEL], 422, "'model' was sent twice", None),
        ([MODEL, text("model_id", "1")], 422, "not both", None),
        ([MODEL, text("calibration_id", "1")], 404, "No dataset has the id '1'", None),
        ([MODEL, ("calibraton", ("s.npz", b"s"))], 422, "nearest known one is 'calibration'", None),
        ([MODEL, text("precision", "int8")], 422, """-F 'options={"precision":""", None),
        ([MODEL, text("options", '{"precison": 1}')], 422, "'precision'", "invalid_options"),
        ([MODEL, text("options", '{"\\ud800": 1}')], 422, "Invalid options", "invalid_options"),
        ([MODEL, text("options", "{precision}")], 422, "not valid JSON", "invalid_options"),
        ([MODEL, text("options", '{"seed": 1, "seed": 2}')], 422, "repeats", "invalid_options"),
        ([MODEL, ("options", ("options.json", b""))], 422, "are empty", "invalid_options"),
        ([MODEL, ("options", ("o", b"\xff"))], 422, "must be UTF-8", None),
        ([MODEL, text("options", " " * 2**21)], 413, "'options' is over", "limit_exceeded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause_and_stores_nothing(api, backends, parts, status, detail, code):
    assert_problem(submit(api, *parts), status, detail, code)
    assert_nothing_stored(api, backends)


@pytest.mark.parametrize(
    ("headers", "body", "status", "detail"),
    [
        ({"content-type": "application/json"}, b"{}", 415, "curl -F model=@FILE"),
        ({}, b"", 415, "multipart/form-data"),
        ({"content-type": "multipart/form-data"}, PART, 400, "no boundary"),
        (MULTIPART, PART + b"half a mod", 400, "ends before its last boundary"),
        (MULTIPART, b"--cut\r\n\r\nnameless\r\n--cut--\r\n", 400, "no field name"),
        (MULTIPART, b"--cut\r\nno header\r\n\r\n", 400, "not valid multipart"),
    ],
)
def test_a_body_that_is_no_whole_form_is_refused(api, backends, headers, body, status, detail):
    assert_problem(api.post("/v1/jobs", content=body, headers=headers), status, detail)
    assert_nothing_stored(api, backends)


def test_an_option_in_the_query_is_not_ignored(api, backends):
    response = submit(api, MODEL, params={"precision": "int8"})
    assert_problem(response, 422, "Unknown query parameter 'precision'")
    assert_nothing_stored(api, backends)


@pytest.mark.parametrize("send", [b"".join, iter], ids=["declared", "chunked"])
def test_an_upload_over_the_limit_is_refused(api, backends, send):
    api.app.state.backends = with_settings(backends, max_upload_mb=1)
    body = send([PART, bytes(1 << 20), b"\r\n--cut--\r\n"])
    response = api.post("/v1/jobs", content=body, headers=MULTIPART)
    assert_problem(response, 413, "limit of 1 MB", "limit_exceeded")
    assert_nothing_stored(api, backends)


def test_a_full_disk_is_named(api, backends, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(backends.blobs, "put", refuse)
    assert_problem(submit(api, MODEL), 507, "disk is full")


def test_an_idempotency_key_returns_the_first_job(api, backends):
    announce(backends)
    key = {"Idempotency-Key": "build-7"}
    first = submit(api, MODEL, text("options", '{"seed": 1, "threads": 2}'), headers=key).json()
    same = [text("model_id", first["model_id"]), text("options", '{"threads":2,"seed":1}')]
    assert submit(api, *same, headers=key).json() == first
    assert take_wake_ups(backends) == [first["id"]]
    for other in ([*same, SAMPLES], [same[0]], [("model", ("net.onnx", b"another")), same[1]]):
        assert_problem(submit(api, *other, headers=key), 422, "other files or options")
    assert len(api.get("/v1/jobs").json()["items"]) == 1
    assert len(api.get("/v1/models").json()["items"]) == 1


def test_concurrent_requests_with_one_key_make_one_job(api):
    model_id = api.post("/v1/models", files={"file": b"a model"}).json()["id"]

    def send(_):
        return api.post("/v1/jobs", data={"model_id": model_id}, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(8) as pool:
        ids = {response.json()["id"] for response in pool.map(send, range(8))}
    assert [job["id"] for job in api.get("/v1/jobs").json()["items"]] == list(ids)
