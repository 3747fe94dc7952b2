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
from fusewright.optimizer.graph.query import has_body

Piece = bytes | memoryview

_LENGTH_DELIMITED = 2


def write_spliced(model: ir.Model, path: Path) -> None:
    model = model.clone()
    load_attributes(model)
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if isinstance(tensor := value.const_value, ir.ExternalTensor) and not _is_spliced(tensor):
            value.const_value = ir.Tensor(array_of(tensor), tensor.dtype, name=tensor.name)
    proto = ir.to_proto(model)
    pieces = deque(_with_fields(proto, graph=[_graph(proto.graph, model.graph)]))
    with path.open("wb") as file:
        while pieces:  # A weight's pages leave memory with its last reference.
            file.write(pieces.popleft())


def _is_spliced(tensor: ir.ExternalTensor) -> bool:
    return tensor.size > 0 and tensor.dtype.bitwidth % 8 == 0


def _graph(proto: onnx.GraphProto, graph: ir.Graph) -> list[Piece]:
    weights = [_tensor(x, graph.initializers[x.name].const_value) for x in proto.initializer]
    return _with_fields(proto, node=[*map(_node, proto.node, graph)], initializer=weights)


def _node(proto: onnx.NodeProto, node: ir.Node) -> list[Piece]:
    if not has_body(node):
        return [proto.SerializeToString()]
    return _with_fields(
        proto, attribute=[_attribute(x, node.attributes[x.name]) for x in proto.attribute]
    )


def _attribute(proto: onnx.AttributeProto, found: ir.Attr) -> list[Piece]:
    if found.type == ir.AttributeType.GRAPH:
        return _with_fields(proto, g=[_graph(proto.g, found.as_graph())])
    if found.type == ir.AttributeType.GRAPHS:
        return _with_fields(proto, graphs=[*map(_graph, proto.graphs, found.as_graphs())])
    return [proto.SerializeToString()]


def _tensor(proto: onnx.TensorProto, data: ir.TensorProtocol | None) -> list[Piece]:
    if not isinstance(data, ir.ExternalTensor):
        return [proto.SerializeToString()]
    proto.ClearField("external_data")
    proto.ClearField("data_location")
    return _with_fields(proto, raw_data=[[array_of(data).ravel().view(np.uint8).data]])


def _with_fields(message: Any, **replaced: Sequence[Sequence[Piece]]) -> list[Piece]:
    """The message's encoding, with these entries in place of the fields' own."""
    pieces: list[Piece] = []
    given = {field.name: value for field, value in message.ListFields()}
    for field in sorted(message.DESCRIPTOR.fields, key=lambda each: each.number):
        for entry in replaced.get(field.name, ()):
            tag = _varint(field.number << 3 | _LENGTH_DELIMITED)
            pieces += [tag + _varint(sum(map(len, entry))), *entry]
        if field.name in given.keys() - replaced.keys():
            pieces.append(type(message)(**{field.name: given[field.name]}).SerializeToString())
    return pieces


def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
