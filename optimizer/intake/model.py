"""Finds the model in an upload, and proves that it is sound. Nothing in it is changed."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from fusewright.optimizer.errors import (
    InvalidModelError,
    InvalidOptionsError,
    UnsupportedModelError,
)
from fusewright.optimizer.graph.query import every_node, name_of
from fusewright.optimizer.intake import external_data, limits, structure
from fusewright.optimizer.intake.archives import files_of
from fusewright.optimizer.intake.companions import companions_of
from fusewright.optimizer.intake.kinds import GENERAL_FIXES, Kind
from fusewright.optimizer.intake.protos import texts_in
from fusewright.optimizer.intake.runtime import check_ends, check_loads
from fusewright.optimizer.intake.uploads import UserFile, listed, open_upload
from fusewright.optimizer.intake.variants import files_to_run
from fusewright.optimizer.workload.model import InputSpec, SourceModel

_BLOCKED_LAYOUT = "com.microsoft.nchwc"
_EXPORT = "Export the model to ONNX"
_FIXES = {
    **GENERAL_FIXES,
    **dict.fromkeys(
        (Kind.NPY, Kind.NPZ, Kind.IMAGE, Kind.SOUND), "Were the model and the samples swapped?"
    ),
    Kind.PYTORCH: f"{_EXPORT} with `torch.onnx.export`.",
    Kind.PICKLE: f"{_EXPORT} with `torch.onnx.export` or skl2onnx.",
    Kind.SAFETENSORS: f"{_EXPORT} with `torch.onnx.export` or Optimum.",
    Kind.KERAS: f"{_EXPORT} with `model.export(path, format='onnx')` or tf2onnx.",
    Kind.TFLITE: f"{_EXPORT} with tf2onnx.",
    Kind.ORT: "Send the .onnx file that it was made from.",
}


@dataclass(frozen=True)
class Export:
    """What an upload holds of a model."""

    parts: Sequence[SourceModel]
    """Its files, in the order in which they run. Most models are one."""
    name: str
    left_out: Sequence[str]
    """Other models, which the workload does not run."""
    companions: Mapping[str, Path]
    """Those that were uploaded, and did not merely lie beside a file."""

    @property
    def whole(self) -> SourceModel:
        """The last part, under the name and with the size of them all."""
        size = sum(each.size_bytes for each in self.parts)
        return replace(self.parts[-1], file_name=self.name, size_bytes=size)


def load_export(path: Path, scratch: Path, outputs: Sequence[str] | None) -> Export:
    """Read an .onnx file, or an archive or folder as an exporter wrote it. Raises BadInputError."""
    upload = open_upload(path, InvalidModelError)
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="model-", dir=scratch))
    models = _find_models(upload, files_of(upload, folder))
    files = files_to_run(upload, models)
    if outputs and len(files) > 1:
        raise InvalidOptionsError(
            f"The option `outputs` is for a single model, but {upload} holds the parts "
            f"{listed(file.name for file in files)}. Leave it out."
        )
    parts = [_load(file, scratch, outputs) for file in files]
    left_out = [file.name for file in models if file not in files]
    return Export(parts, upload.name, left_out, parts[0].companions if files[0].container else {})


def load_model(path: Path, scratch: Path, outputs: Sequence[str] | None) -> SourceModel:
    """Of a file that is known to hold one model."""
    return load_export(path, scratch, outputs).whole


def _load(file: UserFile, scratch: Path, outputs: Sequence[str] | None) -> SourceModel:
    proto = _parse(file)
    structure.check_functions(proto, file)
    _check_texts(proto, file)
    with file.reading():
        weights = external_data.external_files(proto, file)
        runnable = external_data.without_links(file.path, weights, scratch)
    check_loads(runnable, file)
    model = _deserialize(proto, file)
    external_data.set_folder(model, runnable.parent)
    check_ends(model, file)
    defaults = {tensor.values.name for tensor in proto.graph.sparse_initializer}
    defaults.update(model.graph.initializers)
    return SourceModel(
        file_name=file.place.name,
        path=runnable,
        size_bytes=file.size + sum((runnable.parent / name).stat().st_size for name in weights),
        model=model,
        inputs=tuple(_spec(v, file) for v in model.graph.inputs if v.name not in defaults),
        outputs=_kept_outputs(model, outputs, file),
        companions=companions_of(file),
    )


def model_warnings(source: SourceModel) -> list[str]:
    blocked = sum(node.domain == _BLOCKED_LAYOUT for node in every_node(source.model))
    if not blocked:
        return []
    return [
        f"'{source.file_name}' was saved by ONNX Runtime with all optimizations, and {blocked} of "
        "its nodes have the NCHWc layout of the CPU that saved it. Their layers cannot be "
        "quantized, and may give wrong results on another CPU. Send the model that it was made "
        "from, or save it at the level ORT_ENABLE_EXTENDED."
    ]


def _find_models(upload: UserFile, files: list[UserFile]) -> list[UserFile]:
    if len(files) == 1:
        return files
    found = [file for file in files if file.place.suffix.lower() == ".onnx"]
    found = found or [file for file in files if _begins_like_a_model(file)]
    if not found:
        raise upload.refusal(
            f"holds no ONNX model, only {listed(file.name for file in files)}. "
            f"{_EXPORT}, and pack the .onnx file with its external data."
        )
    top = min(len(file.place.parts) for file in found)
    return [file for file in found if len(file.place.parts) == top]


def _begins_like_a_model(file: UserFile) -> bool:
    """The IR version comes first, and then one of the fields that may follow it."""
    head = file.head()
    return len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 32 and head[2] in b'\x12\x1a"(2:B'


def _parse(file: UserFile) -> onnx.ModelProto:
    is_likely = _begins_like_a_model(file)
    fix = _FIXES.get(file.kind, f"{_EXPORT}, and send the binary .onnx file.")
    not_onnx = file.refusal(f"is not an ONNX model: it is {file.kind.value}. {fix}")
    if not is_likely and file.kind is not Kind.BINARY:
        raise not_onnx
    limits.MODEL_FILE.check(file.size, str(file))
    try:
        structure.check_encoding(file)
        proto: onnx.ModelProto = onnx.ModelProto.FromString(file.path.read_bytes())
    except (DecodeError, EOFError, ValueError) as error:
        raise (file.damaged(error) if is_likely else not_onnx) from None
    if not proto.HasField("graph"):
        raise file.damaged("it holds no graph") if is_likely else not_onnx
    if not proto.opset_import:
        raise file.damaged("it names no opset")
    if not proto.graph.output:
        raise file.refusal("has no outputs. Export the model again.")
    return proto


def _check_texts(proto: onnx.ModelProto, file: UserFile) -> None:
    """The runtime loads a model with text that is not UTF-8, but it cannot be saved again."""
    if wrong := next((text for text in texts_in(proto) if isinstance(text, bytes)), None):
        raise file.refusal(
            f"has the name or description {wrong!r:.80}, which is not UTF-8 as ONNX requires. "
            "Change or remove it, and export the model again."
        )


def _deserialize(proto: onnx.ModelProto, file: UserFile) -> ir.Model:
    try:
        return ir.serde.deserialize_model(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, MemoryError):
            raise cause from None
        refusal = UnsupportedModelError if isinstance(cause, NotImplementedError) else file.error
        raise refusal(f"{file} cannot be read: {cause!s:.300}. Export the model again.") from None


def _spec(value: ir.Value, file: UserFile) -> InputSpec:
    kind = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
    if not isinstance(kind, ir.TensorType) or not _can_feed(kind.dtype):
        raise UnsupportedModelError(
            f"{file} has an input '{value.name}' of type {value.type}, which cannot be fed from "
            "NumPy arrays. Export the model with tensors of ordinary types as its inputs."
        )
    shape = None if value.shape is None else tuple(map(_dimension, value.shape))
    return InputSpec(name_of(value), kind.dtype.numpy(), shape)


def _can_feed(dtype: ir.DataType) -> bool:
    return dtype is not ir.DataType.UNDEFINED and np.dtype(dtype.numpy()).isbuiltin == 1


def _dimension(size: int | ir.SymbolicDim) -> int | str | None:
    """Exporters spell "any size" as -1, "-1", "?" or "None". Those are no shared symbols."""
    if isinstance(size, int):
        return size if size >= 0 else None
    return None if size.value in (None, "", "?", "-1", "None") else str(size.value)


def _kept_outputs(model: ir.Model, wanted: Sequence[str] | None, file: UserFile) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name_of(value) for value in model.graph.outputs))
    if wanted is None:
        return names
    if unknown := [name for name in wanted if name not in names]:
        raise InvalidOptionsError(
            f"The option `outputs` names {listed(unknown)}, but the outputs of {file} are "
            f"{listed(names, 50)}. Choose among those."
        )
    return tuple(name for name in names if name in wanted)
