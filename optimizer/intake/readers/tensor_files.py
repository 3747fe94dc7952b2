"""ONNX's own test data: folders `test_data_set_N` with a tensor `input_K.pb` for each input."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.reading import Piece, Reading
from fusewright.optimizer.intake.stacking import cut_into_runs
from fusewright.optimizer.intake.uploads import UserFile
from fusewright.optimizer.workload.shapes import signature

_TENSOR_FILE = re.compile(r"(input|output)_\d+\.pb")


def select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    return [file for file in files if _TENSOR_FILE.fullmatch(file.place.name)]


def read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    inputs = [file for file in files if file.place.name.startswith("input")]
    for folder, members in groupby(inputs, lambda file: file.place.parent):
        upload = reading.upload
        holder = upload.member(upload.path, str(folder)) if folder.name else upload
        tensors = [_read_tensor(file) for file in members]
        arrays = dict(tensors)
        # Many exporters leave these tensors unnamed, or name them after something else.
        if not all(name in arrays for name in reading.names):
            if len(tensors) != len(reading.inputs):
                raise holder.refusal(
                    f"has the wrong number of input files: expected {len(reading.inputs)} for "
                    f"{signature(reading.inputs)}, found {len(tensors)}. Give one for each input."
                )
            arrays = {name: array for name, (_, array) in zip(reading.names, tensors, strict=True)}
        yield from cut_into_runs(arrays, holder, reading, holder.name, is_one=True)


def _read_tensor(file: UserFile) -> tuple[str, NDArray[Any]]:
    limits.SAMPLE_SIZE.check(file.size, str(file))
    with file.reading():
        try:
            tensor = onnx.TensorProto.FromString(file.path.read_bytes())
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise file.refusal("refers to external data. Save the values in the file itself.")
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            return str(tensor.name), onnx.numpy_helper.to_array(tensor)
        except (DecodeError, KeyError, TypeError):
            raise file.damaged("it is no ONNX tensor") from None
