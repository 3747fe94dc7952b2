"""All that a model holds of one kind, found by the schema so that no place is forgotten."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return (part for part in _parts(model) if isinstance(part, onnx.TensorProto))


def texts_in(model: onnx.ModelProto) -> Iterator[str | bytes]:
    """Names, doc strings and metadata. Protobuf hands one that is not UTF-8 over as bytes."""
    for part in _parts(model):
        yield from _values(part, FieldDescriptor.TYPE_STRING)


def _parts(message: Message) -> Iterator[Message]:
    yield message
    for child in _values(message, FieldDescriptor.TYPE_MESSAGE):
        yield from _parts(child)


def _values(message: Message, kind: int) -> Iterator[Any]:
    """Not by `ListFields`, which would copy every tensor's data."""
    for name, is_repeated in _fields(message.DESCRIPTOR, kind):
        if is_repeated:
            yield from getattr(message, name)
        elif message.HasField(name):
            yield getattr(message, name)


@cache
def _fields(descriptor: Descriptor, kind: int) -> list[tuple[str, bool]]:
    return [(field.name, _is_repeated(field)) for field in descriptor.fields if field.type == kind]


def _is_repeated(field: FieldDescriptor) -> bool:
    """Protobuf 6.31 added `is_repeated`, and 7 removed `label`."""
    has_flag = hasattr(field, "is_repeated")
    return bool(field.is_repeated if has_flag else field.label == field.LABEL_REPEATED)
