"""`bundle.zip`: a job's artifacts in one archive, built from their blobs on each download.

Its size and SHA-256 are recorded when the job ends, so its bytes may never change. That is why
the records are laid out here and not by `zipfile`, whose output differs between Python releases.
Entries are uncompressed, so any span can be served without building what precedes it, and always
Zip64, so that large models take the same path as small ones. A new layout needs a new FORMAT,
and the earlier ones must stay.
"""

import struct
from collections.abc import Iterator, Sequence

from fusewright.optimizer.artifacts import NATIVE_LIBRARY, as_saved, triton_config_of, weights_of
from fusewright.store.blobs import Blobs
from fusewright.store.tables import Artifact

FORMAT = 2
"""Format 1 has no repository for Triton."""

_VERSION = 45  # Zip64
_MADE_BY = 3 << 8 | _VERSION  # on Unix, so that the file mode counts
_FILE_MODE = 0o100644 << 16
_FIRST_OF_JANUARY_1980 = 1 << 5 | 1
_SEE_ZIP64 = 0xFFFFFFFF


def read(
    blobs: Blobs, members: Sequence[Artifact], span: range | None = None, layout: int = FORMAT
) -> Iterator[bytes]:
    """Stream the archive, or a span of its bytes."""
    offset = 0
    for piece in _pieces(members, layout):
        size = len(piece) if isinstance(piece, bytes) else piece.size
        start, stop = (span.start - offset, span.stop - offset) if span else (0, size)
        wanted = range(max(start, 0), min(stop, size))
        offset += size
        if not wanted:
            continue
        if isinstance(piece, bytes):
            yield piece[wanted.start : wanted.stop]
        else:
            yield from blobs.read(piece.sha256, wanted)


def _pieces(members: Sequence[Artifact], layout: int) -> Iterator[bytes | Artifact]:
    directory, offset = b"", 0
    entries = [(as_saved(each.name), each) for each in members]
    entries += _triton_repository(members) if layout > 1 else []
    for path, member in entries:
        header = _local_header(path.encode(), member)
        yield header
        yield member
        directory += _directory_entry(path.encode(), member, offset)
        offset += len(header) + member.size
    yield directory + _end_records(len(entries), len(directory), offset)


def _triton_repository(members: Sequence[Artifact]) -> Iterator[tuple[str, Artifact]]:
    """Second entries for each model that has a config, where Triton looks for them."""
    by_name = {each.name: each for each in members}
    for model in members:
        if config := by_name.get(triton_config_of(model.name)):
            stem = model.name.removesuffix(".onnx")
            folder = f"triton/{stem.removesuffix('.native')}"
            yield f"{folder}/config.pbtxt", config
            yield f"{folder}/1/model.onnx", model
            if weights := by_name.get(weights_of(model.name)):
                yield f"{folder}/1/{weights.name}", weights
            if stem.endswith(".native") and NATIVE_LIBRARY in by_name:
                yield f"{folder}/{NATIVE_LIBRARY}", by_name[NATIVE_LIBRARY]


def _local_header(path: bytes, member: Artifact) -> bytes:
    extra = struct.pack("<2H2Q", 1, 16, member.size, member.size)
    return b"PK\x03\x04" + _description(path, member, extra) + path + extra


def _directory_entry(path: bytes, member: Artifact, offset: int) -> bytes:
    extra = struct.pack("<2H3Q", 1, 24, member.size, member.size, offset)
    head = struct.pack("<4sH", b"PK\x01\x02", _MADE_BY)
    place = struct.pack("<3H2L", 0, 0, 0, _FILE_MODE, _SEE_ZIP64)
    return head + _description(path, member, extra) + place + path + extra


def _description(path: bytes, member: Artifact, extra: bytes) -> bytes:
    """The fields that both headers share: no flags, no compression, a fixed time."""
    method = struct.pack("<5H", _VERSION, 0, 0, 0, _FIRST_OF_JANUARY_1980)
    content = struct.pack("<3L", member.crc32, _SEE_ZIP64, _SEE_ZIP64)
    return method + content + struct.pack("<2H", len(path), len(extra))


def _end_records(count: int, size: int, offset: int) -> bytes:
    """Where the directory is: the Zip64 record, its locator, and the classic record."""
    return (
        struct.pack("<4sQ2H2L", b"PK\x06\x06", 44, _MADE_BY, _VERSION, 0, 0)
        + struct.pack("<4Q", count, count, size, offset)
        + struct.pack("<4sLQL", b"PK\x06\x07", 0, offset + size, 1)
        + struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, count, count, size, _SEE_ZIP64, 0)
    )
