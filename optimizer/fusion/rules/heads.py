"""Attention in the forms that ONNX Runtime runs fastest on a CPU.

    Softmax(scale * Q K') V     =  MultiHeadAttention(Q, K, V)
    MatMul(a, repeat_heads(b))  =  MatMul(a with each group's heads as more rows, b)

The first works in blocks that fit the cache, but only without a mask: with one it gains nothing.
The second spares a decoder with grouped heads a copy of its whole cache at every step, and holds
for any mask, which GroupQueryAttention would not.
"""

from math import prod

import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.spelling import Spelling, runtime_ops
from fusewright.optimizer.graph.attention import attention_at, is_transpose, unscaled
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import constant_of, is_op, made_by, required_input
from fusewright.optimizer.graph.shape_values import Dims, static

(_MULTI_HEAD_ATTENTION,) = runtime_ops("MultiHeadAttention")
_LAST_TWO_SWAPPED = (0, 1, 3, 2)


def _multi_head(rewriter: Rewriter, node: ir.Node) -> bool:
    """At the Transpose that joins the heads, by which all shapes in the block are known."""
    mix = made_by(node.inputs[0], "MatMul")
    softmax = made_by(mix.inputs[0], "Softmax") if mix else None
    block = attention_at(softmax) if softmax else None
    if block is None or block.mask is not None or block.parts[0].dtype != ir.DataType.FLOAT:
        return False
    shapes = [rewriter.shapes.dims(part) or () for part in block.parts]
    heads = [sizes for dims in shapes if (sizes := static(dims[2:]))]
    if len(heads) < 3 or len({(dims[0], dims[2]) for dims in shapes}) > 1:
        raise DeclinedError("Q, K and V are not known to have the same batch and heads")
    spell = Spelling(rewriter, node)
    rows = [
        spell("Reshape", part, [0, 0, prod(own)])
        for part, own in zip(block.parts, heads, strict=True)
    ]
    mixed = spell(_MULTI_HEAD_ATTENTION, *rows, num_heads=heads[0][0], scale=block.scale)
    return spell.finish(spell("Reshape", mixed, [0, 0, *heads[2]]))


def _grouped_heads(rewriter: Rewriter, node: ir.Node) -> bool:
    repeated, right_factor = unscaled(required_input(node, 1), [])
    swap = repeated.producer()
    if is_swapped := swap is not None and is_transpose(swap, _LAST_TWO_SWAPPED):
        repeated = required_input(swap, 0)
    shared = _before_repetition(rewriter, repeated)
    if shared is None:
        return False
    left, left_factor = unscaled(required_input(node, 0), [])
    groups, heads = (int(_dims(rewriter, value)[1]) for value in (shared, repeated))
    if len(dims := _dims(rewriter, left)) != 4 or dims[1] != heads:
        raise DeclinedError("its left side is not known to have every head")
    _read_sizes_from(rewriter, repeated, shared)
    spell, factor = Spelling(rewriter, node), left_factor * right_factor
    right = spell("Transpose", shared, perm=_LAST_TWO_SWAPPED) if is_swapped else shared
    product = spell.layer("MatMul", spell("Reshape", left, [0, groups, -1, 0]), right)
    product = product if factor == 1 else spell("Mul", product, factor)
    return spell.finish(spell("Reshape", product, [0, heads, -1, 0]))


def _before_repetition(rewriter: Rewriter, value: ir.Value) -> ir.Value | None:
    """Reshape(Expand(Unsqueeze(x, 2))), where only the new axis grows and joins the heads."""
    reshape = made_by(value, "Reshape")
    expand = made_by(reshape.inputs[0], "Expand") if reshape else None
    unsqueeze = made_by(expand.inputs[0], "Unsqueeze") if expand else None
    if expand is None or unsqueeze is None or rewriter.shapes.entries(unsqueeze.inputs[1]) != (2,):
        return None
    source = required_input(unsqueeze, 0)
    before, after = _dims(rewriter, source), _dims(rewriter, value)
    target = rewriter.shapes.entries(_without_defaults(required_input(expand, 1))) or ()
    counts = static((*before[1:2], *target[2:3]))
    if (len(before), len(target), len(after)) != (4, 5, 4) or counts is None:
        return None
    kept = zip((*target[:2], *target[3:]), before, strict=True)
    if any(wanted not in (size, 1, -1) for wanted, size in kept):
        return None
    return source if after == (before[0], prod(counts), *before[2:]) else None


def _without_defaults(target: ir.Value) -> ir.Value | None:
    """PyTorch writes Where(sizes == -1, 1, sizes)."""
    where = made_by(target, "Where")
    equal = made_by(where.inputs[0], "Equal") if where else None
    if where is None or equal is None or equal.inputs[0] is not where.inputs[2]:
        return target
    ones = constant_of(where.inputs[1])
    return where.inputs[2] if ones is not None and (ones == 1).all() else target


def _read_sizes_from(rewriter: Rewriter, repeated: ir.Value, shared: ir.Value) -> None:
    """A Shape of the copy would keep it alive. All of its sizes but the heads are the source's."""
    for shape in [reader for reader in repeated.consumers() if is_op(reader, "Shape")]:
        readers = shape.outputs[0].consumers()
        picks = [
            rewriter.shapes.entries(r.inputs[1]) if is_op(r, "Gather") else None for r in readers
        ]
        if not shape.attributes and all(axes and not {1, -3} & set(axes) for axes in picks):
            rewriter.set_input(shape, 0, shared)


def _dims(rewriter: Rewriter, value: ir.Value) -> Dims:
    return rewriter.shapes.dims(value) or ()


MULTI_HEAD = Rule(
    "multi-head-attention",
    "Attention without a mask made MultiHeadAttention",
    ("Transpose",),
    _multi_head,
)
GROUPED_HEADS = Rule(
    "grouped-heads",
    "Grouped heads read their keys and values uncopied",
    ("MatMul",),
    _grouped_heads,
)
