"""Checks every reference to external data, wherever in the model it stands."""

import math
import posixpath
import shutil
import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir

from fusewright.optimizer.intake.kinds import GENERAL_FIXES, Kind
from fusewright.optimizer.intake.protos import tensors_in
from fusewright.optimizer.intake.uploads import UserFile, leaves_folder, listed


def external_files(proto: onnx.ModelProto, file: UserFile) -> list[str]:
    """The weights files that the model needs, each known to be in its folder and long enough."""
    needed: dict[str, int] = {}
    for tensor in tensors_in(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            location, end = _reference(tensor, file)
            needed[location] = max(end, needed.get(location, 0))
    for location in needed:
        _check_inside(location, file)
    if missing := [name for name in needed if not (file.path.parent / name).is_file()]:
        raise file.refusal(
            f"keeps its weights in {listed(missing)}, which is missing. "
            "Send a zip or tar archive that holds the model and its weights side by side."
        )
    for location, end in needed.items():
        _check_length(UserFile(file.path.parent / location, location, file.error), end, file)
    return list(needed)


def without_links(path: Path, locations: list[str], scratch: Path) -> Path:
    """The model's path, or that of a copy where its files are links, which loaders refuse."""
    folder = path.parent.resolve()
    weights = [folder / location for location in locations]
    is_linked = any(file.resolve() != file or file.stat().st_nlink > 1 for file in weights)
    if not (is_linked or (weights and path.is_symlink())):
        return folder / path.name
    copy = Path(tempfile.mkdtemp(prefix="model-", dir=scratch)).resolve()
    for name in (path.name, *locations):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, copy / name)
    return copy / path.name


def set_folder(model: ir.Model, folder: Path) -> None:
    """Tell every external tensor where its file is. `ir.load` leaves out those in functions."""
    ir.external_data.set_base_dir(model.graph, folder)
    for function in model.functions.values():
        ir.external_data.set_base_dir(function.graph, folder)
        for default in function.attributes.values():
            for value in default.value if isinstance(default.value, tuple) else [default.value]:
                if isinstance(value, ir.ExternalTensor):
                    value.base_dir = folder
                elif isinstance(value, ir.Graph):
                    ir.external_data.set_base_dir(value, folder)


def _reference(tensor: onnx.TensorProto, file: UserFile) -> tuple[str, int]:
    """The tensor's file, and the byte at which its data ends."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        size = math.ceil(math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth / 8)
        location = entries["location"]
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        is_sound = (
            len(entries) == len(tensor.external_data)
            and 0 < len(location.encode()) < 1024
            and "\0" not in location
            and min(offset, *tensor.dims, 0) == 0
            and length in (0, size)
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise file.refusal(
            f"has a broken external data reference in tensor '{tensor.name}' of shape "
            f"{list(tensor.dims)}: {entries!s:.200}. Export the model again."
        )
    return location if leaves_folder(location) else posixpath.normpath(location), offset + size


def _check_inside(location: str, file: UserFile) -> None:
    # In a download cache the model is a link too, and both lead into the same store.
    homes = (file.path.parent.resolve(), file.path.resolve().parent)
    if leaves_folder(location) or not any(
        (file.path.parent / location).resolve().is_relative_to(home) for home in homes
    ):
        raise file.refusal(
            f"reads external data from '{location}', which points outside the model's folder. "
            "Save the model with its weights beside it, under a relative name."
        )


def _check_length(weights: UserFile, end: int, file: UserFile) -> None:
    if weights.size < 1024 and weights.kind is Kind.LFS_POINTER:
        problem = f"{weights.kind.value}. {GENERAL_FIXES[weights.kind]}"
    elif weights.size < end:
        problem = f"truncated: expected {end:,} bytes, found {weights.size:,}. Copy it again."
    else:
        return
    raise file.refusal(f"keeps its weights in {weights}, which is {problem}")
