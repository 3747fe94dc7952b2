"""Writes a model whose weights lie on disk as one file, without holding them in memory.

Protobuf would hold three copies of them. So it encodes only what lies around each weight, and the
file gets the same bytes as if it had encoded all.
"""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.graph.mapped import array_of, load_attributes

Piece = bytes | memoryview

_LENGTH_DELIMITED = 2


def write_spliced(model: ir.Model, path: Path) -> None:
    model = model.clone()
    load_attributes(model)
    on_disk = {}
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if isinstance(tensor := value.const_value, ir.ExternalTensor):
            if value.graph is model.graph and tensor.size and tensor.dtype.bitwidth % 8 == 0:
                on_disk[value.name] = tensor
            else:
                value.const_value = ir.Tensor(array_of(tensor), tensor.dtype, name=tensor.name)
    proto = ir.to_proto(model)
    weights = [_tensor(each, on_disk.get(each.name)) for each in proto.graph.initializer]
    pieces = deque(_with_field(proto, "graph", [_with_field(proto.graph, "initializer", weights)]))
    del weights
    with path.open("wb") as file:
        while pieces:  # A weight's pages leave memory with its last reference.
            file.write(pieces.popleft())


def _tensor(proto: onnx.TensorProto, data: ir.ExternalTensor | None) -> list[Piece]:
    if data is None:
        return [proto.SerializeToString()]
    proto.ClearField("external_data")
    proto.ClearField("data_location")
    return _with_field(proto, "raw_data", [[array_of(data).ravel().view(np.uint8).data]])


def _with_field(message: Any, name: str, entries: Sequence[Sequence[Piece]]) -> list[Piece]:
    """The message's encoding, with these entries in place of the field's own."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    fields = message.ListFields()
    before = type(message)(**{each.name: value for each, value in fields if each.number < number})
    after = type(message)(**{each.name: value for each, value in fields if each.number > number})
    pieces: list[Piece] = [before.SerializeToString()]
    for entry in entries:
        pieces += [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(sum(map(len, entry))), *entry]
    return [*pieces, after.SerializeToString()]


def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
