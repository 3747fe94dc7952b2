import gzip
import stat
import zipfile

import pytest

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake import archives, limits
from fusewright.optimizer.intake.archives import files_of
from fusewright.optimizer.intake.uploads import open_upload
from tests.optimizer.intake.support import tarred, zipped

FILES = {"a/10.txt": "ten", "a/2.txt": "two", "é.txt": "accent"}
CLUTTER = {"__MACOSX/a/._2.txt": "x", ".DS_Store": "x", "a/Thumbs.db": "x", ".git/HEAD": "x"}
PACKERS = {"zip": zipped, "tar": tarred, "tar.gz": lambda files: tarred(files, "gz")}
every_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


def unpack(desk, content):
    upload = open_upload(desk.write("upload", content), InvalidSamplesError)
    return [(file.name, file.path.read_text()) for file in files_of(upload, desk.scratch / "out")]


@pytest.mark.parametrize("pack", [*PACKERS.values(), dict], ids=[*PACKERS, "folder"])
def test_files_come_in_natural_order_without_clutter(desk, pack):
    expected = [("a/2.txt", "two"), ("a/10.txt", "ten"), ("é.txt", "accent")]
    assert unpack(desk, pack(FILES | CLUTTER)) == expected


def test_windows_separators(desk):
    assert unpack(desk, zipped({"a\\b.txt": "b"})) == [("a/b.txt", "b")]


@every_packer
@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "C:\\out.txt"])
def test_member_outside_the_folder(desk, pack, name):
    assert "points outside" in desk.refusal(unpack, desk, pack({"a.txt": "a", name: "x"}))
    assert not list(desk.folder.rglob("*out.txt"))


@every_packer
def test_member_with_an_absolute_path(desk, pack):
    target = desk.folder / "out.txt"
    with pytest.raises(InvalidSamplesError, match="points outside"):
        unpack(desk, pack({str(target): "x"}))
    assert not target.exists()


def test_links_are_copied_inside_and_refused_outside(desk):
    assert unpack(desk, tarred({"a": "x"}, links={"d/b": "../a"})) == [("a", "x"), ("d/b", "x")]
    assert "outside the archive" in desk.refusal(unpack, desk, tarred({}, links={"b": "../a"}))


def test_zip_link_outside(desk):
    link = zipfile.ZipInfo("b")
    link.external_attr = stat.S_IFLNK << 16
    with zipfile.ZipFile(desk.folder / "links.zip", "w") as archive:
        archive.writestr(link, "../a")
    content = (desk.folder / "links.zip").read_bytes()
    assert "outside the archive" in desk.refusal(unpack, desk, content)


def test_folder_that_links_to_itself(desk):
    folder = desk.write("loop", {"a.txt": "a"})
    (folder / "again").symlink_to(folder)
    files = files_of(open_upload(folder, InvalidSamplesError), desk.scratch)
    assert [file.name for file in files] == ["a.txt"]


def test_tar_cut_between_members(desk):
    assert "truncated" in desk.refusal(unpack, desk, tarred({"a": "a", "b": "b"})[:1024])


def test_encrypted_zip(desk):
    content = bytearray(zipped({"a": "a"}))
    content[content.rfind(b"PK\1\2") + 8] |= 1
    assert "password" in desk.refusal(unpack, desk, bytes(content))


@pytest.mark.parametrize("pack", [*PACKERS.values(), dict], ids=[*PACKERS, "folder"])
def test_member_limit(desk, monkeypatch, pack):
    monkeypatch.setattr(limits, "MEMBERS", limits.Limit(2, "files", ""))
    assert "limit_exceeded: 'upload' is over the limit of 2 files" in desk.refusal(
        unpack, desk, pack(FILES)
    )


@pytest.mark.parametrize("pack", [*PACKERS.values(), lambda files: gzip.compress(files["a"])])
def test_size_limit_applies_before_writing(desk, monkeypatch, pack):
    monkeypatch.setattr(limits, "UNPACKED", limits.Limit(1000, "bytes unpacked", ""))
    assert desk.refusal(unpack, desk, pack({"a": b"a" * 5000})).startswith("limit_exceeded")
    assert not any(file.stat().st_size for file in desk.scratch.glob("out/*"))


@pytest.mark.parametrize("compression", ["", "gz", "xz"])
def test_a_long_tar_is_counted_before_it_is_unpacked(desk, monkeypatch, compression):
    monkeypatch.setattr(limits, "MEMBERS", limits.Limit(9, "files", ""))
    monkeypatch.setattr(archives, "_MEMBERS_WORTH_COUNTING", 2)
    files = {f"{'é' * 70}{n}": "x" * 256 * n for n in range(10)}
    assert "limit of 9 files" in desk.refusal(unpack, desk, tarred(files, compression))
    assert len(list(desk.scratch.glob("out/*"))) == 1
    files.popitem()
    assert dict(unpack(desk, tarred(files, compression))) == files


def test_path_depth_limit(desk):
    assert "levels of nesting" in desk.refusal(unpack, desk, zipped({"a/" * 40 + "b": "b"}))


def test_small_archives_get_less_room():
    sizes = (limits.MIB, 200 * limits.MIB, 8 * limits.GIB)
    assert [limits.unpacked_limit(size).most // limits.GIB for size in sizes] == [8, 19, 64]
