"""A rotary embedding that an exporter spelled out, made ONNX Runtime's op.

    x * cos + [-x2, x1] * sin  =  RotaryEmbedding(x)      for the halves x1 and x2 of each head

The op looks its angles up by position. It is given the model's own cos and sin as its tables, one
row for each token, so positions, padding and scaled frequencies mean what they did. Left alone:
angles that differ between the halves or the heads, and pairs of neighbours in place of halves.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.expressions import both_orders, scalar_of
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.spelling import Spelling, runtime_ops
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    made_by,
    other_input,
    producer_of,
    required_input,
)
from fusewright.optimizer.graph.shape_values import static

(_ROTARY_EMBEDDING,) = runtime_ops("RotaryEmbedding")


def _rotary(rewriter: Rewriter, node: ir.Node) -> bool:
    for first, second in both_orders(node):
        plain, turned = made_by(first, "Mul"), made_by(second, "Mul")
        for halves, sin in both_orders(turned) if turned else ():
            found = _before_turning(rewriter, halves)
            if plain is None or found is None or found[0] not in plain.inputs:
                continue
            (x, width), cos = found, other_input(plain, found[0])
            if not all(_serves_both_halves(rewriter, each, width) for each in (cos, sin)):
                raise DeclinedError("its angles may differ between the halves or the heads")
            spell, key = Spelling(rewriter, node), (cos, sin, node.graph)
            earlier = rewriter.seen.get(key)
            tables = earlier.inputs[1:] if earlier else _tables(spell, x, cos, sin, width)
            result = spell(_ROTARY_EMBEDDING, x, *tables)
            rewriter.seen[key] = producer_of(result)
            return spell.finish(result)
    return False


def _before_turning(rewriter: Rewriter, value: ir.Value) -> tuple[ir.Value, int] | None:
    """The x of [-x2, x1], by batch, head, position and feature, and the width of a head."""
    concat = made_by(value, "Concat")
    if concat is None or len(concat.inputs) != 2 or attribute(concat, "axis") not in (-1, 3):
        return None
    negation, first = made_by(concat.inputs[0], "Neg"), made_by(concat.inputs[1], "Slice")
    second = made_by(negation.inputs[0], "Slice") if negation else None
    if first is None or second is None or first.inputs[0] is not second.inputs[0]:
        return None
    x = required_input(first, 0)
    dims = rewriter.shapes.dims(x) or ()
    if x.dtype != ir.DataType.FLOAT or len(dims) != 4 or not isinstance(width := dims[3], int):
        return None
    taken = [_features_in(rewriter, each, width) for each in (first, second)]
    are_halves = not width % 2 and taken == [range(width // 2), range(width // 2, width)]
    return (x, width) if are_halves else None


def _features_in(rewriter: Rewriter, node: ir.Node, width: int) -> range | None:
    start, end, axis, step = (
        static(rewriter.shapes.entries(input_at(node, i))) for i in range(1, 5)
    )
    if not (start and end) or axis not in ((3,), (-1,)) or (input_at(node, 4) and step != (1,)):
        return None
    return range(width)[start[0] : end[0]]


def _serves_both_halves(rewriter: Rewriter, angles: ir.Value, width: int) -> bool:
    dims = rewriter.shapes.dims(angles) or ()
    if not 2 <= len(dims) <= 4 or dims[-3:-2] not in ((), (1,)):
        return False
    source = angles
    while (rewriter.shapes.dims(source) or ())[-1:] == (width,):
        if (table := constant_of(source)) is not None:
            return np.array_equal(table[..., : width // 2], table[..., width // 2 :])
        node = source.producer()
        if node is not None and is_op(node, "Concat"):
            is_last = attribute(node, "axis") in (-1, len(rewriter.shapes.dims(source) or ()) - 1)
            return is_last and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        if node is None or not _keeps_rows(rewriter, node):
            return False
        source = required_input(node, 0)
    return False


def _keeps_rows(rewriter: Rewriter, node: ir.Node) -> bool:
    """Given that the last axis keeps its length, whether equal entries of it stay equal."""
    if is_op(node, "Mul"):
        return scalar_of(node.inputs[1]) is not None
    if is_op(node, "Gather"):
        return attribute(node, "axis", 0) == 0 and (rewriter.shapes.rank(node.inputs[0]) or 0) > 1
    return is_op(node, "Cast", "Cos", "Sin", "Slice", "Squeeze", "Unsqueeze")


def _tables(
    spell: Spelling, x: ir.Value, cos: ir.Value, sin: ir.Value, width: int
) -> Sequence[ir.Value]:
    """Each token's row, and the two tables."""
    tokens = spell("Gather", spell("Shape", x), [0, 2])
    count = spell("ReduceProd", tokens, keepdims=0)
    rows = spell("Reshape", spell("Range", np.int64(0), count, np.int64(1)), tokens)
    full = spell("Gather", spell("Concat", tokens, [1], axis=0), [0, 2, 1, 2])
    halves = [spell("Slice", each, [0], [width // 2], [-1]) for each in (cos, sin)]
    return [rows, *(spell("Reshape", spell("Expand", h, full), [-1, width // 2]) for h in halves)]


ROTARY = Rule("rotary-embedding", "Spelled-out rotary embedding made one op", ("Add",), _rotary)
