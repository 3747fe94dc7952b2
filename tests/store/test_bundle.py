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


def test_format_1_never_changes(rows):
    """Finished jobs list this hash for their bundle. A new layout needs a new format."""
    assert rows[-1].bundle_format == 1
    assert rows[-1].sha256 == "c93ef8b30f3cfcfdd8e3a5089eab6dec9e94f4de9d265c807a9261d7187f1e3e"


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
