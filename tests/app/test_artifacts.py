import hashlib
import io
import re
import zipfile

import pytest

from tests.app.problems import assert_problem
from tests.backends import MODEL_BYTES, overwrite_blob, queue_job
from tests.optimizer.reports import make_report


def test_every_artifact_is_what_the_job_lists(api, finished):
    files = {}
    for artifact in api.get(finished).json()["artifacts"]:
        response, head = api.get(artifact["url"]), api.head(artifact["url"])
        files[artifact["name"]] = response.content
        assert len(response.content) == int(head.headers["content-length"]) == artifact["size"]
        assert hashlib.sha256(response.content).hexdigest() == artifact["sha256"]
        assert response.headers["etag"] == f'"{artifact["sha256"]}"'
        assert (head.headers, head.content) == (response.headers, b"")
    with zipfile.ZipFile(io.BytesIO(files.pop("bundle.zip"))) as bundle:
        assert {name: bundle.read(name) for name in bundle.namelist()} == files
    assert set(files) == {"model.onnx", "report.json", "report.html", "run_model.py"}
    assert api.get(f"{finished}/report").json() == make_report().model_dump(mode="json")


@pytest.mark.parametrize("name", ["model.onnx", "bundle.zip"])
def test_ranges(api, finished, name):
    url = f"{finished}/artifacts/{name}"
    whole = api.get(url)
    size = len(whole.content)
    spans = {
        "0-0": (0, 1),
        "10-99": (10, 100),
        "9000-": (9000, size),
        "9000-99999999": (9000, size),
        "-7": (size - 7, size),
        "-99999999": (0, size),
    }
    for wanted, (start, stop) in spans.items():
        part = api.get(url, headers={"Range": f"bytes={wanted}", "If-Range": whole.headers["etag"]})
        assert (part.status_code, part.content) == (206, whole.content[start:stop])
        assert part.headers["content-range"] == f"bytes {start}-{stop - 1}/{size}"
    for wanted in (f"{size}-", "-0", "9-3"):
        beyond = api.get(url, headers={"Range": f"bytes={wanted}"})
        assert_problem(beyond, 416, f"{size} bytes")
        assert beyond.headers["content-range"] == f"bytes */{size}"
    for ignored in ({"Range": "bytes=0-1,5-6"}, {"Range": "bytes=0-1", "If-Range": '"old"'}):
        response = api.get(url, headers=ignored)
        assert (response.status_code, response.content) == (200, whole.content)


def test_a_cached_file_is_not_sent_again(api, finished):
    url = f"{finished}/artifacts/model.onnx"
    etag = api.head(url).headers["etag"]
    assert api.get(url, headers={"If-None-Match": f'"old", W/{etag}'}).status_code == 304
    assert api.get(url, headers={"If-None-Match": '"old"'}).content == MODEL_BYTES


def test_the_html_report_opens_in_the_browser_and_runs_only_our_script(api, finished):
    headers = api.get(f"{finished}/artifacts/report.html").headers
    assert headers["content-type"] == "text/html; charset=utf-8"
    assert headers["content-disposition"].startswith("inline")
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "sandbox" in policy and "same-origin" not in policy
    assert re.search(r"script-src 'sha256-[\w+/=]+';", policy)
    model = api.get(f"{finished}/artifacts/model.onnx").headers
    assert model["content-disposition"] == 'attachment; filename="model.onnx"'


def test_an_absent_artifact_says_why(api, backends, finished):
    assert_problem(api.get(f"{finished}/artifacts/other.onnx"), 404, "It has model.onnx, ")
    path = f"/v1/jobs/{queue_job(backends)}"
    assert_problem(api.get(f"{path}/report"), 409, "still queued")
    api.post(f"{path}/cancel")
    assert_problem(api.get(f"{path}/report"), 404, "cancelled")


def test_damaged_bytes_are_not_served(api, backends, finished):
    sha256 = hashlib.sha256(MODEL_BYTES).hexdigest()
    overwrite_blob(backends, sha256, MODEL_BYTES[::-1])
    assert_problem(api.get(f"{finished}/artifacts/model.onnx"), 500, "checksum", "internal")
    backends.blobs.delete(sha256)
    assert_problem(api.get(f"{finished}/artifacts/model.onnx"), 500, "is missing", "internal")
