"""Guesses at the sizes and values that a model's inputs take, from their names and their use."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from fusewright.optimizer.graph.query import is_constant, is_op
from fusewright.optimizer.workload.model import InputSpec, SourceModel
from fusewright.optimizer.workload.shapes import batch_axis

Shapes = dict[str, tuple[int, ...]]

# Image sides (multiples of 32 first) beside the lengths to try on other axes.
_SIDES_AND_LENGTHS = (
    (224, 64),
    (256, 16),
    (64, 128),
    (32, 8),
    (320, 1),
    (512, 512),
    (640, 16000),
    (28, 4),
    (299, 2),
)
_RANKS_WHERE_UNKNOWN = (2, 4, 3, 1, 0)
_PASS_THROUGH = ("Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
_VOCABULARIES = ("keys_strings", "cats_strings", "classes_strings", "pool_strings")
_WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog")


@dataclass(frozen=True)
class _Sizes:
    side: int
    length: int
    channels: int = 3
    is_channels_last: bool = False
    batch: int = 1


def shape_guesses(source: SourceModel, given: Shapes) -> Iterator[Shapes]:
    """Whole sets of input shapes, likeliest first. What is `given` stays, with its symbols."""
    widths = _weight_sizes(source)
    choices = [_Sizes(side, length) for side, length in _SIDES_AND_LENGTHS]
    choices[1:1] = [_Sizes(32, width, width) for width in widths]
    choices += [_Sizes(224, 64, channels, last) for channels in (3, 1) for last in (True, False)]
    choices += [_Sizes(32, size, batch=size) for size in (2, 4, 8, 64, *widths)]
    seen = []
    for sizes in choices:
        for rank in _RANKS_WHERE_UNKNOWN:
            shapes = _filled(source.inputs, given, sizes, rank)
            if shapes not in seen:
                seen.append(shapes)
                yield shapes


def table_size(source: SourceModel, spec: InputSpec) -> int | None:
    """The length of the smallest table that the input indexes."""
    sizes = []
    for node, index in _readers(source, spec):
        if is_op(node, "Gather") and index == 1:
            table, axis = node.inputs[0], node.attributes.get_int("axis", 0)
            if table and table.shape and isinstance(size := table.shape[axis], int):
                sizes.append(size)
    return min(sizes, default=None)


def vocabulary(source: SourceModel, spec: InputSpec) -> Sequence[str]:
    """Strings that the model's encoders know: those that read the input, or else any."""
    for nodes in ([node for node, _ in _readers(source, spec)], source.model.graph):
        for node in nodes:
            for name in _VOCABULARIES:
                if words := node.attributes.get_strings(name):
                    return words
    return _WORDS


def _filled(inputs: Sequence[InputSpec], given: Shapes, sizes: _Sizes, rank: int) -> Shapes:
    symbols = {
        symbol: size
        for spec in inputs
        if spec.name in given
        for symbol, size in zip(spec.shape or (), given[spec.name], strict=False)
        if isinstance(symbol, str)
    }
    shapes = {}
    for spec in inputs:
        declared = (None,) * rank if spec.shape is None else spec.shape
        shape = []
        for axis, size in enumerate(declared):
            guess = _size(spec, declared, axis, sizes)
            shape.append(symbols.setdefault(size, guess) if isinstance(size, str) else guess)
        shapes[spec.name] = given.get(spec.name, tuple(shape))
    return shapes


def _size(spec: InputSpec, declared: Sequence[int | str | None], axis: int, sizes: _Sizes) -> int:
    size, rank = declared[axis], len(declared)
    if isinstance(size, int):
        return size
    if axis == batch_axis(spec):
        return sizes.batch
    # With an empty cache, a decoder's mask is as long as its tokens.
    if re.fullmatch(r"past\w*", size or ""):
        return 0
    if rank < 4 or re.search("seq", size or ""):
        return sizes.length
    is_last = sizes.is_channels_last or declared[-1] in (1, 3)
    if axis == (rank - 1 if is_last else 1):
        return sizes.channels
    return sizes.side if rank == 4 else min(sizes.side, 32)


def _weight_sizes(source: SourceModel) -> list[int]:
    """A dimension that is declared dynamic is often fixed by the first weight that meets it."""
    sizes: list[int] = []
    for spec in source.inputs:
        if spec.shape is None or not all(isinstance(size, int) for size in spec.shape[1:]):
            for node, _ in _readers(source, spec):
                for value in node.inputs:
                    if value and value.shape and is_constant(value) and not is_op(node, "Gather"):
                        sizes += [size for size in value.shape[:2] if isinstance(size, int)]
    return list(islice(dict.fromkeys(size for size in sizes if size), 4))


def _readers(source: SourceModel, spec: InputSpec) -> list[tuple[ir.Node, int]]:
    """The nodes that read the input's values, also after a change of shape or type."""
    pending = [value for value in source.model.graph.inputs if value.name == spec.name]
    readers = []
    while pending:
        for node, index in pending.pop().uses():
            if is_op(node, *_PASS_THROUGH) and index == 0:
                pending.append(node.outputs[0])
            else:
                readers.append((node, index))
    return readers
