import hashlib
import io
import os
import random
import zlib

import pytest

from fusewright.store.blobs import CHUNK_SIZE, Blobs, digest_of_file, verified
from fusewright.store.errors import DamagedBlobError

# Large enough to be written in parts.
CONTENT = random.Random(0).randbytes(6 * CHUNK_SIZE + 7)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def blobs(tmp_path):
    return Blobs(str(tmp_path / "blobs"))


@pytest.fixture
def stored(blobs, tmp_path):
    blobs.put(io.BytesIO(CONTENT), SHA256)
    return tmp_path / "blobs/sha256" / SHA256[:2] / SHA256


@pytest.mark.parametrize("url", ["{}/blobs", "file://{}/blobs", "memory:///"])
def test_a_blob_is_read_back_by_its_hash_whole_or_in_part(tmp_path, url):
    blobs = Blobs(url.format(tmp_path))
    digest = digest_of_file(io.BytesIO(CONTENT))
    blobs.put(io.BytesIO(CONTENT), digest.sha256)
    assert (digest.sha256, digest.size, digest.crc32) == (SHA256, len(CONTENT), zlib.crc32(CONTENT))
    assert b"".join(blobs.read(SHA256)) == CONTENT
    assert b"".join(blobs.read(SHA256, range(5, 2_000_000))) == CONTENT[5:2_000_000]


def test_an_empty_file_is_a_blob_too(blobs):
    digest = digest_of_file(io.BytesIO())
    blobs.put(io.BytesIO(), digest.sha256)
    assert b"".join(verified(blobs.read(digest.sha256), digest.sha256)) == b""


def test_the_file_and_its_folders_are_synced(blobs, tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    blobs.put(io.BytesIO(CONTENT), SHA256)
    paths = [tmp_path / "blobs", *(tmp_path / "blobs").rglob("*")]
    assert synced == {path.stat().st_ino for path in paths}


def test_a_sound_blob_is_not_written_again(blobs, stored):
    before = stored.stat().st_ino
    blobs.put(io.BytesIO(CONTENT), SHA256)
    assert stored.stat().st_ino == before


def test_a_damaged_blob_never_arrives_whole_and_a_new_upload_repairs_it(blobs, stored):
    stored.write_bytes(b"x" + CONTENT[1:])
    received = bytearray()
    with pytest.raises(DamagedBlobError, match="fails its checksum"):
        for chunk in verified(blobs.read(SHA256), SHA256):
            received += chunk
    assert len(received) < len(CONTENT)
    blobs.put(io.BytesIO(CONTENT), SHA256)
    assert stored.read_bytes() == CONTENT


def test_a_missing_blob_says_so(blobs, tmp_path):
    with pytest.raises(DamagedBlobError, match="is missing"):
        blobs.download(SHA256, tmp_path / "copy")
