import httpx
import pytest

from fusewright import client as fw
from tests.client.fakes import Server, body, cut_off, job, problem
from tests.optimizer.reports import make_report

MODEL = b"0123456789"
JOB = fw.Job(**job(files={"model.onnx": MODEL, "bundle.zip": b"zip"}))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_resumes_for_as_long_as_it_makes_headway(tmp_path):
    pieces = [cut_off(MODEL[at : at + 1], 206 if at else 200) for at in range(9)]
    server = Server(*pieces, body(MODEL[9:], 206))

    server.client(patience_s=0.5).download(JOB, tmp_path)

    assert contents(tmp_path) == {"model.onnx": MODEL}
    assert server.headers("range") == [None, *(f"bytes={at}-" for at in range(1, 10))]
    assert {request.url.host for request in server.requests} == {"fw.invalid"}


@pytest.mark.parametrize(
    "answers",
    [
        [body(MODEL[4:], 206)],
        [body(MODEL)],  # a proxy that ignores ranges
        [body(b"XXXXXX", 206), body(MODEL)],
    ],
)
def test_a_later_call_finishes_what_was_cut_short(answers, tmp_path):
    with pytest.raises(fw.UnavailableError):
        Server(cut_off(MODEL[:4]), httpx.ConnectError("")).client().download(JOB, tmp_path)
    assert not (tmp_path / "model.onnx").exists()
    server = Server(*answers)

    server.client().download(JOB, tmp_path)

    assert server.headers("range")[0] == "bytes=4-"
    assert contents(tmp_path) == {"model.onnx": MODEL}


@pytest.mark.parametrize("wrong", [b"0123456780", MODEL[:5], MODEL * 2])
def test_wrong_bytes_get_no_name_and_nor_does_the_rest(wrong, tmp_path):
    both = fw.Job(**job(files={"report.md": b"new", "model.onnx": MODEL}))
    (tmp_path / "report.md").write_bytes(b"old")

    with pytest.raises(fw.DownloadError, match="SHA-256"):
        Server(body(b"new"), body(wrong)).client().download(both, tmp_path)

    assert {n: c for n, c in contents(tmp_path).items() if n[0] != "."} == {"report.md": b"old"}


@pytest.mark.parametrize("name", ["../up", "a/b", "..", "a\\b", "C:x", ".bashrc", "", "a\n"])
def test_no_name_leaves_the_folder(name, tmp_path):
    with pytest.raises(fw.DownloadError, match="no plain file name"):
        Server(body(b"x")).client().download(fw.Job(**job(files={name: b"x"})), tmp_path / "out")

    assert list(tmp_path.iterdir()) == []


def test_stale_artifacts_go_but_a_sound_one_and_other_files_stay(tmp_path):
    kept = {"model.onnx": MODEL, "notes.txt": b"mine"}
    for name, content in {**kept, "model.native.onnx": b"old", "bundle.zip": b"old"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "report.json").write_text(make_report().model_dump_json())

    Server(problem(500)).client().download(JOB, tmp_path)

    assert contents(tmp_path) == kept


@pytest.mark.parametrize(
    ("document", "kind"),
    [
        (job("running"), fw.ConflictError),
        (job("cancelled"), fw.JobFailedError),
        (job(), fw.NotFoundError),
    ],
)
def test_a_job_without_the_artifact_says_why(document, kind, tmp_path):
    with pytest.raises(kind):
        Server(document).client().download("j1", tmp_path, ["model.onnx"])


@pytest.mark.parametrize(
    "report", ["{}", "no JSON", make_report().model_copy(update={"kind": "comparison"})]
)
def test_a_folder_that_no_earlier_run_filled_loses_nothing(tmp_path, report):
    text = report if isinstance(report, str) else report.model_dump_json()
    (tmp_path / "report.json").write_text(text)
    for name in ("model.onnx", "model.onnx.data", "plan.json"):
        (tmp_path / name).write_text("the user's")
    before = contents(tmp_path)
    with pytest.raises(fw.InputError, match="no earlier run left there"):
        Server().client().download(JOB, tmp_path)
    assert contents(tmp_path) == before

    (tmp_path / "model.onnx").unlink()
    Server(body(MODEL)).client().download(JOB, tmp_path)
    assert contents(tmp_path) == before | {"model.onnx": MODEL}


def test_parts_and_configuration_files_replace_an_earlier_runs_but_not_the_users(tmp_path):
    files = dict.fromkeys(["encoder.onnx", "config.json", "1_Pooling.config.json"], b"new")
    parts = fw.Job(**job(files=files))
    for name in ("encoder.onnx", "config.json", "vocab.txt"):
        (tmp_path / name).write_bytes(b"old")
    (tmp_path / "report.json").write_text(make_report(files=["encoder.onnx"]).model_dump_json())
    with pytest.raises(fw.InputError, match=r"config\.json, which no earlier run left"):
        Server().client().download(parts, tmp_path)

    earlier = make_report(files=["encoder.onnx", "config.json", "vocab.txt"])
    (tmp_path / "report.json").write_text(earlier.model_dump_json())
    paths = Server(body(b"new")).client().download(parts, tmp_path)

    assert paths[-1] == tmp_path / "1_Pooling/config.json"
    found = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert found == dict.fromkeys(paths, b"new")
