"""NumPy arrays: one .npz or .npy with all samples, or a file or a folder for each sample."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from io import FileIO
from pathlib import PurePosixPath
from typing import IO

from fusewright.optimizer.intake.kinds import Kind
from fusewright.optimizer.intake.npy import StoredArray
from fusewright.optimizer.intake.reading import LABELS, Piece, Reading
from fusewright.optimizer.intake.stacking import cut_into_runs
from fusewright.optimizer.intake.uploads import UserFile, files_in_zip, leaves_folder, natural_order
from fusewright.optimizer.workload.shapes import signature


@dataclass(frozen=True)
class _Entry:
    """One array: a file of its own, or a member of an .npz."""

    file: UserFile
    size: int
    open: Callable[[], IO[bytes]]

    @property
    def key(self) -> str:
        return self.file.name.removesuffix(".npy")


# The arrays that belong together, by input name, under a name for the group.
_Groups = dict[str, dict[str, _Entry]]


def select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    arrays = [file for file in files if file.kind in (Kind.NPY, Kind.NPZ)]
    if len(arrays) < sum(file.kind is Kind.IMAGE for file in files):
        return []
    # A damaged array among sound ones must be refused, not passed over.
    return arrays and [
        file
        for file in files
        if file.kind in (Kind.NPY, Kind.NPZ) or file.place.suffix in (".npy", ".npz")
    ]


def read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    loose = [file for file in files if file.kind is not Kind.NPZ]
    for file in files:
        if file.kind is Kind.NPZ:
            yield from _read_npz(file, reading, is_one=len(files) > 1)
    if loose:
        entries = [_Entry(file, file.size, partial(FileIO, file.path)) for file in loose]
        groups = _grouped(entries, reading) or _one_each(entries, reading)
        yield from _read_groups(groups, reading.upload, reading, is_one=len(groups) > 1)


def _read_npz(file: UserFile, reading: Reading, *, is_one: bool) -> Iterator[Piece]:
    with file.open_zip() as archive:
        entries = [
            _Entry(file.member(file.path, m.filename), m.file_size, partial(archive.open, m))
            for m in files_in_zip(archive)
        ]
        for entry in entries:
            # An input's name may well begin with a slash, and nothing is unpacked here.
            if leaves_folder(entry.key) and entry.key not in reading.names:
                raise file.refusal(
                    f"holds '{entry.file.name:.200}', which points outside the archive's folder "
                    f"and is no input: expected {signature(reading.inputs)}. Save it again."
                )
        groups = _grouped(entries, reading) or _unnamed(entries, file, reading)
        yield from _read_groups(groups, file, reading, is_one=is_one or len(groups) > 1)


def _grouped(entries: list[_Entry], reading: Reading) -> _Groups:
    """Arrays named after inputs: `x.npy`, `sample7/x.npy` or `x/sample7.npy`."""
    if any(entry.key in reading.names for entry in entries):
        return {"": {entry.key: entry for entry in entries}}
    groups: _Groups = {}
    places = [(PurePosixPath(entry.key), entry) for entry in entries]
    if any(place.name in reading.names for place, _ in places):
        for place, entry in places:
            groups.setdefault(str(place.parent), {})[place.name] = entry
    elif any(place.parent.name in reading.names for place, _ in places):
        for place, entry in places:
            groups.setdefault(str(place.parent.parent / place.name), {})[place.parent.name] = entry
    return groups


def _unnamed(entries: list[_Entry], file: UserFile, reading: Reading) -> _Groups:
    """A zip of arrays is either an .npz with wrong or no names, or a file for each sample."""
    keys = [entry.key for entry in entries if entry.key != LABELS]
    is_numbered = len(keys) > 1 and len({re.sub(r"\d+", "", key) for key in keys}) == 1
    is_packed = file.place.suffix.lower() == ".zip"
    if len(reading.inputs) == 1 and (keys == ["arr_0"] or is_numbered or is_packed):
        return _one_each(entries, reading)
    return {"": {entry.key: entry for entry in entries}}


def _one_each(entries: list[_Entry], reading: Reading) -> _Groups:
    name = reading.only_input(entries[0].file, "one unnamed array").name
    labels = [entry for entry in entries if PurePosixPath(entry.key).name == LABELS]
    arrays = [entry for entry in entries if PurePosixPath(entry.key).name != LABELS]
    if len(arrays) == 1:
        return {"": {name: arrays[0]} | ({LABELS: labels[0]} if labels else {})}
    if labels:
        raise labels[0].file.refusal(
            f"cannot be matched to {len(arrays)} separate arrays. Stack the samples in one "
            "array, or send an .npz file for each sample, with its own 'labels'."
        )
    return {entry.file.name: {name: entry} for entry in arrays}


def _read_groups(
    groups: _Groups, holder: UserFile, reading: Reading, *, is_one: bool
) -> Iterator[Piece]:
    for name in sorted(groups, key=natural_order):
        file = holder.member(holder.path, name) if name else holder
        # What the model does not read is never opened: it may well be pickled.
        used = {key: e for key, e in groups[name].items() if key in (*reading.names, LABELS)}
        reading.require_inputs(groups[name], file, "array")
        with ExitStack() as streams:
            arrays = {}
            for key, entry in used.items():
                with entry.file.reading():
                    stream = streams.enter_context(entry.open())
                arrays[key] = StoredArray(stream, entry.size, entry.file)
            yield from cut_into_runs(arrays, file, reading, file.name, is_one=is_one)
            for array in arrays.values():
                array.verify()
