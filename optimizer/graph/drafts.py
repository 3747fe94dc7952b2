"""Models that a job saves for its own use. They share their large weights, which lie on disk.

A search saves hundreds of variants of one model. Whole files would copy all weights each time, and
a runtime that opens one would hold them twice more while it parses.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.graph.mapped import array_of, external_attributes, load_attributes

# Shape inference cannot read external tensors, and those that it needs are far smaller.
_LARGE_BYTES = 1 << 16
_PAGE = 4096
_SUFFIX = ".shelf"


def shelved(model: ir.Model, scratch: Path) -> ir.Model:
    """A copy whose large weights are read from disk on demand, and that drafts need not copy."""
    return _shelved(model, _new_path(model, scratch).with_suffix(_SUFFIX))


def reloaded(model: ir.Model, scratch: Path) -> ir.Model:
    """As `shelved`, for a parsed file, all of whose bytes stay in memory while any tensor lives."""
    if not any(map(_is_large, _initializers(model))) or external_attributes(model):
        return model
    try:
        copy = shelved(model, scratch)
    except (RuntimeError, ValueError):  # It is unsorted, or has sparse initializers.
        return model
    with passing_draft(copy, scratch) as path:
        return ir.load(path, "protobuf")


def save_draft(model: ir.Model, scratch: Path) -> Path:
    """A file that a runtime can open where it is. A model that is handed on needs `save_model`."""
    path = _new_path(model, scratch)
    ir.save(_shelved(model, path.with_suffix(_SUFFIX)), path, "protobuf")
    return path


@contextmanager
def passing_draft(model: ir.Model, scratch: Path) -> Iterator[Path]:
    path = save_draft(model, scratch)
    try:
        yield path
    finally:
        path.unlink()
        path.with_suffix(_SUFFIX).unlink(missing_ok=True)


def _new_path(model: ir.Model, scratch: Path) -> Path:
    """Beside the model's shelved weights, since a file may not refer to any outside its folder."""
    tensors = (value.const_value for value in _initializers(model))
    folders = (
        Path(tensor.base_dir)
        for tensor in tensors
        if isinstance(tensor, ir.ExternalTensor) and _is_shelved_in(scratch, tensor)
    )
    scratch.mkdir(parents=True, exist_ok=True)
    return next(folders, scratch.absolute()) / f"{uuid.uuid4().hex}.onnx"


def _is_shelved_in(scratch: Path, tensor: ir.ExternalTensor) -> bool:
    """In that folder or in one around it."""
    is_ours = Path(tensor.location).suffix == _SUFFIX
    return is_ours and scratch.absolute().is_relative_to(tensor.base_dir)


def _shelved(model: ir.Model, shelf: Path) -> ir.Model:
    model = model.clone()
    load_attributes(model)
    for value in _initializers(model):
        tensor = value.const_value
        if isinstance(tensor, ir.ExternalTensor) and not _is_large(value):
            value.const_value = ir.Tensor(array_of(tensor).copy(), tensor.dtype, name=tensor.name)
        elif tensor is not None and _is_large(value):
            is_there = (
                isinstance(tensor, ir.ExternalTensor) and Path(tensor.base_dir) == shelf.parent
            )
            value.const_value = tensor if is_there else _appended(tensor, shelf)
    return model


def _appended(tensor: ir.TensorProtocol, shelf: Path) -> ir.ExternalTensor:
    with shelf.open("ab") as file:
        file.write(bytes(-file.tell() % _PAGE))
        offset = file.tell()
        file.write(_readable(tensor).tobytes())
    return ir.ExternalTensor(
        shelf.name,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
        base_dir=shelf.parent,
    )


def _readable(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    return ir.Tensor(array_of(tensor), tensor.dtype)


def _initializers(model: ir.Model) -> Iterator[ir.Value]:
    return (value for graph in model.graphs() for value in graph.initializers.values())


def _is_large(value: ir.Value) -> bool:
    tensor = value.const_value
    return (
        tensor is not None and tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _LARGE_BYTES
    )
