import hashlib
import io
import zipfile
from itertools import combinations

import pytest

from fusewright.store import artifacts, bundle
from fusewright.store.tables import Artifact

FILES = {"model.onnx": b"the model", "plan.json": b"", "report.md": b"# Report\n"}


@pytest.fixture
def blobs(backends):
    return backends.blobs


@pytest.fixture
def rows(backends, tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    return artifacts.save(backends, "job", tmp_path)


def test_the_bundle_holds_every_artifact_and_is_what_its_row_says(blobs, rows):
    *members, row = rows
    content = b"".join(bundle.read(blobs, members))
    assert (row.size, row.sha256) == (len(content), hashlib.sha256(content).hexdigest())
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == FILES


def test_the_pooling_file_is_served_under_a_plain_name_and_unpacks_in_place(backends, tmp_path):
    files = ["encoder.onnx", "1_Pooling/config.json"]
    (tmp_path / "1_Pooling").mkdir()
    for name in files:
        (tmp_path / name).write_text(name)
    *members, _ = artifacts.save(backends, "job", tmp_path, files)
    assert [row.name for row in members] == ["encoder.onnx", "1_Pooling.config.json"]
    with zipfile.ZipFile(io.BytesIO(b"".join(bundle.read(backends.blobs, members)))) as archive:
        assert [archive.read(name).decode() for name in files] == files


def test_triton_finds_the_served_file_of_each_part_in_a_repository(backends, tmp_path):
    files = ["a.onnx", "a.native.onnx", "a.native.onnx.pbtxt", "b.onnx", "b.onnx.data"]
    files += ["b.native.onnx", "b.onnx.pbtxt"]
    for name in [*files, "libfusewright_ops.so"]:
        (tmp_path / name).write_text(name)
    *members, _ = artifacts.save(backends, "job", tmp_path, files)
    with zipfile.ZipFile(io.BytesIO(b"".join(bundle.read(backends.blobs, members)))) as archive:
        repository = {x: archive.read(x).decode() for x in archive.namelist() if "/" in x}
    assert repository == {
        "triton/a/config.pbtxt": "a.native.onnx.pbtxt",
        "triton/a/1/model.onnx": "a.native.onnx",
        "triton/a/libfusewright_ops.so": "libfusewright_ops.so",
        "triton/b/config.pbtxt": "b.onnx.pbtxt",
        "triton/b/1/model.onnx": "b.onnx",
        "triton/b/1/b.onnx.data": "b.onnx.data",
    }


def test_formats_1_and_2_never_change(backends, rows, tmp_path):
    """Finished jobs list this hash for their bundle. A new layout needs a new format."""
    first = b"".join(bundle.read(backends.blobs, rows[:-1], layout=1))
    digest = hashlib.sha256(first).hexdigest()
    assert digest == "c93ef8b30f3cfcfdd8e3a5089eab6dec9e94f4de9d265c807a9261d7187f1e3e"

    (tmp_path / "model.onnx.pbtxt").write_text("its config")
    *members, second = artifacts.save(backends, "job", tmp_path)
    assert second.bundle_format == 2
    assert second.sha256 == "f46b930421e50c1b856db765f82a28da7bb7d6961255e8653a3a6a7551d0b549"
    assert b"triton/" not in b"".join(bundle.read(backends.blobs, members, layout=1))


def test_any_span_equals_that_slice_of_the_whole(blobs, rows):
    whole = b"".join(bundle.read(blobs, rows[:-1]))
    for start, stop in combinations([*range(55, 75), 0, 200, len(whole)], 2):
        span = range(*sorted([start, stop]))
        assert b"".join(bundle.read(blobs, rows[:-1], span)) == whole[span.start : span.stop]


def test_members_may_lie_beyond_4_gb(blobs, rows, tmp_path):
    large = Artifact(name="model.onnx.data", sha256="never read", size=5 << 30, crc32=0)
    members = [large, *rows[:-1]]
    with (tmp_path / "sparse.zip").open("wb") as file:
        file.seek(30 + len(large.name) + 20 + large.size)
        file.writelines(bundle.read(blobs, members, range(file.tell(), 6 << 30)))
    with zipfile.ZipFile(tmp_path / "sparse.zip") as archive:
        assert archive.getinfo(large.name).file_size == large.size
        assert archive.read("model.onnx") == FILES["model.onnx"]
    (tmp_path / "sparse.zip").unlink()
