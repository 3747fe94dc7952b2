"""ONNX Runtime's Attention and MultiHeadAttention, taken apart into standard ops.

    Softmax(scale * Q K' + mask + bias) V      for each head

Attention also holds the weights that make Q, K and V, which become one MatMul under its name.
Left alone: rotary embeddings, a cache that is written in place, and a MultiHeadAttention with any
cache. That has no weights, and its kernel spares a copy.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.spelling import Spelling, inputs_of, is_read, runtime_ops
from fusewright.optimizer.graph.attention import HEADS_FIRST
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import attribute, constant_of, constant_shape

_DEFAULT_FILTER = -10000.0
# The axes that a mask of 2 or 3 axes lacks, of batch, head, query and key.
_MISSING_AXES = {2: [1, 2], 3: [1]}


def _attention(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, (x, weights, bias, mask, past, added) = Spelling(rewriter, node), inputs_of(node, 6)
    check_spellable(rewriter, node, mask)
    if (shape := constant_shape(weights)) is None:
        raise DeclinedError("its weights are no constant")
    sizes = list(attribute(node, "qkv_hidden_sizes", [shape[1] // 3] * 3))
    projected = spell.plus(spell.layer("MatMul", x, weights), bias)
    return attend_to_self(spell, projected, sizes, mask, past, added)


def check_spellable(rewriter: Rewriter, node: ir.Node, mask: ir.Value | None) -> None:
    if attribute(node, "do_rotary", 0) or attribute(node, "past_present_share_buffer", 0):
        raise DeclinedError("it rotates its keys, or writes its cache in place")
    if mask is not None and rewriter.shapes.rank(mask) not in (1, *_MISSING_AXES):
        raise DeclinedError("its mask is not known to have 1 to 3 axes")


def attend_to_self(
    spell: Spelling,
    projected: ir.Value,
    sizes: list[int],
    mask: ir.Value | None,
    past: ir.Value | None,
    added: ir.Value | None = None,
) -> bool:
    """Finish an Attention from its Q, K and V, which lie side by side."""
    operands = [projected, spell.value(sizes)]
    parts = spell.rewriter.insert(spell.node, "Split", operands, {"axis": -1}, outputs=3).outputs
    offsets = _offsets(spell, parts, past, mask, added)
    queries, keys, values = (_in_heads(spell, *pair) for pair in zip(parts, sizes, strict=True))
    if past is not None:
        keys, values = (
            spell("Concat", spell("Gather", past, np.int64(index)), new, axis=2)
            for index, new in enumerate((keys, values))
        )
    present = None
    if is_read(spell.node, 1):
        present = spell("Concat", *(spell("Unsqueeze", v, [0]) for v in (keys, values)), axis=0)
    return spell.finish(_attend(spell, queries, keys, values, sizes, offsets), present)


def _multi_head(rewriter: Rewriter, node: ir.Node) -> bool:
    if any(node.inputs[6:]) or is_read(node, 1, 2, 3):
        raise DeclinedError("it has a cache, and no weights")
    spell, (*parts, bias, mask, added) = Spelling(rewriter, node), inputs_of(node, 6)
    check_spellable(rewriter, node, mask)
    shapes = [rewriter.shapes.dims(part) or () for part in parts]
    sizes = [dims[2] for dims in shapes if len(dims) == 3 and isinstance(dims[2], int)]
    array = constant_of(bias)
    if len(sizes) < 3 or (bias is not None and array is None):
        raise DeclinedError("its Q, K and V are not three rows of known width with a constant bias")
    biases = [None] * 3 if array is None else np.split(array, np.cumsum(sizes[:2]))
    queries, keys, values = (
        _in_heads(spell, spell.plus(part, own), size)
        for part, own, size in zip(filter(None, parts), biases, sizes, strict=True)
    )
    offsets = _offsets(spell, parts, None, mask, added)
    return spell.finish(_attend(spell, queries, keys, values, sizes, offsets))


def _in_heads(spell: Spelling, rows: ir.Value, width: int) -> ir.Value:
    heads = attribute(spell.node, "num_heads")
    split = spell("Reshape", rows, [0, 0, heads, width // heads])
    return spell("Transpose", split, perm=HEADS_FIRST)


def _attend(
    spell: Spelling,
    queries: ir.Value,
    keys: ir.Value,
    values: ir.Value,
    sizes: list[int],
    offsets: ir.Value | None,
) -> ir.Value:
    node = spell.node
    scale = attribute(node, "scale") or 1 / sqrt(sizes[0] // attribute(node, "num_heads"))
    scores = spell("MatMul", queries, spell("Transpose", keys, perm=[0, 1, 3, 2]))
    shares = spell("Softmax", spell.plus(spell("Mul", scores, scale), offsets), axis=-1)
    mixed = spell("Transpose", spell("MatMul", shares, values), perm=HEADS_FIRST)
    return spell("Reshape", mixed, [0, 0, sizes[2]])


def _offsets(
    spell: Spelling,
    parts: Sequence[ir.Value | None],
    past: ir.Value | None,
    mask: ir.Value | None,
    added: ir.Value | None,
) -> ir.Value | None:
    """All that is added to the scores. The queries are the last of the keys."""

    def size(value: ir.Value | None, axis: int) -> ir.Value:
        return spell("Gather", spell("Shape", value), np.int64(axis))

    def places() -> ir.Value:
        count = spell.plus(size(parts[1], 1), size(past, 3) if past else None)
        return spell("Range", np.int64(0), count, np.int64(1))

    offsets, lowest = None, float(np.finfo(spell.dtype.numpy()).min)
    if mask is not None:
        rank = spell.rewriter.shapes.rank(mask) or 1
        if rank == 1:
            is_kept = _within_bounds(spell, mask, size(parts[1], 0), places())
        else:
            is_kept = spell("Greater", mask, np.int32(0))
        filter_value = attribute(spell.node, "mask_filter_value", _DEFAULT_FILTER)
        offsets = spell("Where", is_kept, 0.0, max(filter_value, lowest))
        offsets = spell("Unsqueeze", offsets, _MISSING_AXES[max(rank, 2)])
    if attribute(spell.node, "unidirectional", 0):
        keys, first = places(), spell("Unsqueeze", spell("Neg", size(parts[0], 1)), [0])
        queries = spell("Unsqueeze", spell("Slice", keys, first, [np.iinfo(np.int64).max]), [1])
        is_later = spell("Greater", keys, queries)
        offsets = spell("Where", is_later, lowest, offsets or 0.0)
    return spell.plus(offsets, added) if offsets else added


def _within_bounds(spell: Spelling, mask: ir.Value, batch: ir.Value, places: ir.Value) -> ir.Value:
    """A mask of one axis holds each row's end, and then perhaps each row's start."""
    batch = spell("Unsqueeze", batch, [0])
    padded = spell(
        "Pad", spell("Cast", mask, to=ir.DataType.INT64), spell("Concat", [0], batch, axis=0)
    )
    bounds = spell("Reshape", padded, spell("Concat", [-1], batch, [1], axis=0))
    end, start = (spell("Gather", bounds, np.int64(index)) for index in (0, 1))
    return spell("And", spell("Less", places, end), spell("GreaterOrEqual", places, start))


RULES = (
    Rule(
        "raise-attention",
        "Attention made a MatMul and the standard ops after it",
        runtime_ops("Attention"),
        _attention,
    ),
    Rule(
        "raise-multi-head-attention",
        "MultiHeadAttention spelled out",
        runtime_ops("MultiHeadAttention"),
        _multi_head,
    ),
)
