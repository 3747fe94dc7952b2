"""Holds a model to the limits on nodes and nesting, before it is parsed and before it is run."""

import mmap
from collections.abc import Iterable, Iterator

import onnx

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.uploads import UserFile

_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# The fields of onnx.proto that lead to nodes: for each message, number -> message.
_PATHS_TO_NODES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
}
# An attribute with floats, ints or strings holds no graph, and may hold millions of those.
_LIST_FIELDS = (7, 8, 9)

_FunctionId = tuple[str, str, str]


def check_encoding(file: UserFile) -> None:
    """Walk the protobuf's framing. Parsed, a tiny node takes a hundred times its bytes."""
    with file.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
        nodes = 0
        pending = [(_fields(data, 0, len(data)), "model", -1)]
        while pending:
            fields, message, depth = pending[-1]
            number, start, end = next(fields, (0, 0, 0))
            if not number or (message == "attribute" and number in _LIST_FIELDS):
                pending.pop()
            elif inner := _PATHS_TO_NODES[message].get(number):
                nodes += inner == "node"
                depth += inner in ("graph", "function")
                if nodes > limits.NODES.most or depth > limits.NESTING.most:
                    limits.NODES.check(nodes, str(file))
                    limits.NESTING.check(depth, str(file))
                pending.append((_fields(data, start, end), inner, depth))


def check_functions(proto: onnx.ModelProto, file: UserFile) -> None:
    """Count nodes with every call expanded, as the runtime will expand them."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in proto.functions}
    sizes: dict[_FunctionId, int] = {}

    def expanded(nodes: Iterable[onnx.NodeProto], callers: tuple[_FunctionId, ...]) -> int:
        limits.NESTING.check(len(callers), str(file))
        total = 0
        for node in _all_nodes(nodes):
            callee = (node.domain, node.op_type, node.overload)
            if callee in callers:
                raise file.refusal(
                    f"has a function '{node.op_type}' that calls itself, which ONNX forbids. "
                    "Export the model again."
                )
            if callee in bodies and callee not in sizes:
                sizes[callee] = expanded(bodies[callee], (*callers, callee))
            total += max(1, sizes.get(callee, 1))
        return total

    if bodies:
        limits.NODES.check(expanded(proto.graph.node, ()), f"{file}, with its functions expanded,")


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _all_nodes(graph.node)


def _fields(data: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each field's content. Raises ValueError or EOFError."""
    while position < end:
        tag, start = _varint(data, position, end)
        number, wire_type = divmod(tag, 8)
        if number == 0 or wire_type not in (_VARINT, _LENGTH_PREFIXED, *_FIXED_WIDTHS):
            raise ValueError(f"byte {position:,} is not valid in an ONNX file")
        if wire_type == _LENGTH_PREFIXED:
            length, start = _varint(data, start, end)
            position = start + length
        elif wire_type == _VARINT:
            start = position = _varint(data, start, end)[1]
        else:
            start = position = start + _FIXED_WIDTHS[wire_type]
        if position > end:
            raise EOFError(f"expected at least {position:,} bytes, found {end:,}")
        yield number, start, position


def _varint(data: mmap.mmap, position: int, end: int) -> tuple[int, int]:
    if position < end and (first := data[position]) < 0x80:
        return first, position + 1
    value = 0
    for index, byte in enumerate(data[position : min(end, position + 10)]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise EOFError(f"a number at byte {position:,} has no end")
