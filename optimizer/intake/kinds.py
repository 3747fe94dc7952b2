"""Tells what a file is from its first bytes."""

import re
from enum import Enum

HEAD_BYTES = 4096


class Kind(Enum):
    """Each value completes the sentence "The file is ..."."""

    EMPTY = "empty"
    FOLDER = "a folder"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    GZIP = "a gzip file"
    BZIP2 = "a bzip2 file"
    XZ = "an xz file"
    OTHER_ARCHIVE = "a 7z, RAR or Zstandard archive"
    NPY = "a NumPy array"
    NPZ = "a NumPy .npz file"
    IMAGE = "an image"
    OTHER_IMAGE = "a HEIC image or a video"
    SOUND = "a sound file"
    OTHER_SOUND = "M4A, AAC, WebM, WMA or AMR sound"
    LFS_POINTER = "a Git LFS pointer, not the file that it stands for"
    WEB_PAGE = "a web page, probably saved in place of a download"
    PYTORCH = "a PyTorch checkpoint"
    PICKLE = "a Python pickle (a PyTorch checkpoint or a scikit-learn model, perhaps)"
    SAFETENSORS = "a safetensors file, which holds tensors but no graph"
    KERAS = "a Keras or HDF5 file"
    TFLITE = "a TensorFlow Lite model"
    GGUF = "a GGUF model"
    ORT = "a model in ONNX Runtime's own .ort format"
    PARQUET = "a Parquet file"
    WORKBOOK = "a spreadsheet workbook"
    TEXT = "text"
    BINARY = "in an unknown binary format"


ARCHIVES = (Kind.FOLDER, Kind.ZIP, Kind.TAR, Kind.GZIP, Kind.BZIP2, Kind.XZ)

# What to do about a file that is wrong as a model and as samples alike.
GENERAL_FIXES = {
    **dict.fromkeys(ARCHIVES, "An archive inside an archive is not unpacked: send the inner one."),
    Kind.EMPTY: "Check that it was saved and copied in full.",
    Kind.LFS_POINTER: "Run `git lfs pull`, and send the real file.",
    Kind.WEB_PAGE: "Download the raw file, and send that.",
    Kind.OTHER_ARCHIVE: "Pack it as zip or tar (plain, gzip, bzip2 or xz).",
}

_SIGNATURES = {
    Kind.EMPTY: rb"\Z",
    Kind.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Kind.NPY: rb"\x93NUMPY",
    Kind.GZIP: rb"\x1f\x8b\x08",
    Kind.BZIP2: rb"BZh[1-9](1AY&SY|\x17rE8P)",
    Kind.XZ: rb"\xfd7zXZ\x00",
    Kind.TAR: rb".{257}ustar(\x0000|  \x00)",
    Kind.OTHER_ARCHIVE: rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x28\xb5\x2f\xfd",
    Kind.IMAGE: rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\x00{4}|II[*+]\x00|MM\x00[*+]"
    rb"|RIFF.{4}WEBP|.{4}ftypavi[fs]|P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s",
    # In Windows-1251, an MPEG frame's first bytes are letters, so a control byte must follow.
    Kind.SOUND: rb"(RIF[FX]|RF64).{4}WAVE|fLaC[\x00\x80]|OggS\x00|FORM.{4}AIF[FC]|ID3[\x02-\x04]"
    rb"|\xff[\xe2\xe3\xf2\xf3\xfa\xfb].*[\x00-\x08]",
    Kind.OTHER_SOUND: rb"\x00.{3}ftypM4[AB] |\x1aE\xdf\xa3|0&\xb2u\x8ef|#!AMR"
    rb"|\xff[\xf1\xf9].*[\x00-\x08]",
    Kind.OTHER_IMAGE: rb"\x00.{3}ftyp",
    Kind.LFS_POINTER: rb"version https://git-lfs",
    Kind.WEB_PAGE: rb"(?i)\s*<(!doctype html|html)",
    Kind.PICKLE: rb"\x80[\x02-\x05]",
    Kind.SAFETENSORS: rb'.{4}\x00{4}\{\s*"',
    Kind.KERAS: rb"\x89HDF",
    Kind.TFLITE: rb".{3}\x00TFL3",
    Kind.GGUF: rb"GGUF.\x00",
    Kind.ORT: rb".{3}\x00ORTM",
    Kind.PARQUET: rb"PAR1\x15",
    Kind.WORKBOOK: rb"\xd0\xcf\x11\xe0",
    # UTF-16 and UTF-32, which are full of control bytes.
    Kind.TEXT: rb"\xff\xfe|(\x00\x00)?\xfe\xff|([\t\n\r -~]\x00){8}",
}
_PATTERNS = {kind: re.compile(signature, re.DOTALL) for kind, signature in _SIGNATURES.items()}
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def kind_of_bytes(head: bytes) -> Kind:
    for kind, pattern in _PATTERNS.items():
        if pattern.match(head):
            return kind
    return Kind.BINARY if _CONTROL_BYTES.search(head) else Kind.TEXT


def kind_of_zip(names: list[str]) -> Kind:
    """Many formats are zip files inside."""
    if names and all(name.endswith(".npy") for name in names):
        return Kind.NPZ
    if any(name.endswith("/data.pkl") for name in names) and not any(
        name.endswith(".onnx") for name in names
    ):
        return Kind.PYTORCH
    if "model.weights.h5" in names and "config.json" in names:
        return Kind.KERAS
    if "xl/workbook.xml" in names or {"mimetype", "content.xml"} <= set(names):
        return Kind.WORKBOOK
    return Kind.ZIP
