import io
import os
import tarfile

import httpx
import onnx
import pytest

from fusewright import client as fw
from fusewright.client.sources import source_of
from tests.client.fakes import Server, job, problem, sha256

UPLOAD = {"id": "m1", "name": "net.onnx", "sha256": sha256(b"a model")}
ABSENT, STORED = {"items": [], "next": None}, {"items": [UPLOAD], "next": None}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.onnx").write_bytes(b"a model")
    return tmp_path / "net.onnx"


def routes(server):
    return [f"{r.method} {r.url.path.removeprefix('/base/v1/')}" for r in server.requests]


def members(source):
    content = b"".join(source.chunks())
    assert len(content) == source.size
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def test_lost_answers_repeat_the_whole_file_and_the_same_key(model):
    lost = httpx.ReadError("Connection reset")
    server = Server(ABSENT, lost, UPLOAD, lost, job("queued"))

    server.client().optimize(model, wait=False)

    assert routes(server) == ["GET models", *["POST models"] * 2, *["POST jobs"] * 2]
    assert all(b"\r\n\r\na model\r\n" in request.content for request in server.requests[1:3])
    first, second = server.headers("idempotency-key")[3:]
    assert first and first == second


def test_a_stored_file_that_is_deleted_meanwhile_is_sent(model):
    server = Server(STORED, problem(404), ABSENT, UPLOAD, job("queued"))

    server.client().optimize(model, wait=False)

    assert routes(server) == ["GET models", "POST jobs", "GET models", "POST models", "POST jobs"]


def test_the_same_bytes_under_another_name_do_not_count(model):
    server = Server({"items": [UPLOAD | {"name": "net.gz"}], "next": None}, UPLOAD, job("queued"))

    server.client().optimize(model, wait=False)

    assert "POST models" in routes(server)


@pytest.mark.parametrize("content", [b"A MODEL", b"short", b"a longer model"])
def test_a_file_that_changes_makes_no_job(model, content):
    def change(_request):
        model.write_bytes(content)
        return httpx.Response(200, json=ABSENT)

    with pytest.raises(fw.InputError, match="changed while"):
        Server(change, UPLOAD | {"sha256": sha256(content)}).client().optimize(model)


def test_the_results_may_not_go_into_the_folder_that_is_sent(model):
    with pytest.raises(fw.InputError, match="which is an input"):
        Server().client().optimize(model.parent, model.parent)


def test_a_folder_is_packed_the_same_each_time_without_hidden_files(tmp_path):
    for name in ("cat/é.png", "dog.png", ".env", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    before = source_of(tmp_path, "").sha256
    os.utime(tmp_path / "dog.png", (1, 1))

    source = source_of(tmp_path, "")

    assert source.sha256 == before
    assert members(source) == {"dog.png": b"dog.png", "cat/é.png": "cat/é.png".encode()}


def test_a_model_brings_its_weights_but_nothing_from_outside_its_folder(tmp_path):
    folder, long_name = tmp_path / "net", "w" * 200
    (folder / "sub").mkdir(parents=True)
    for name in ("sub/w.bin", long_name, "../secret", "named-in-metadata"):
        (folder / name).write_text("x")
    proto = onnx.ModelProto()
    proto.metadata_props.add(key="location", value="named-in-metadata")
    for location in ("sub/w.bin", long_name, "../secret", str(tmp_path / "secret"), "gone", "a\0"):
        proto.graph.initializer.add().external_data.add(key="location", value=location)
    (folder / "net.onnx").write_bytes(proto.SerializeToString())

    source = source_of(folder / "net.onnx", "", is_model=True)

    assert source.name == "net.onnx.tar"
    assert set(members(source)) == {"net.onnx", "sub/w.bin", long_name}


@pytest.mark.parametrize(
    ("make", "cause"),
    [(lambda _: None, "does not exist"), (os.mkdir, "no files"), (os.mkfifo, "a pipe")],
)
def test_unusable_samples_are_refused_before_any_request(make, cause, model, tmp_path):
    make(tmp_path / "samples")
    server = Server(problem(500))

    with pytest.raises(fw.InputError, match=cause) as caught:
        server.client().optimize(model, calibration=tmp_path / "samples")

    assert (caught.value.code, server.requests) == ("invalid_samples", [])
