"""Attention: from the Transposes that split the heads to the one that joins them."""

import onnx_ir as ir

from fusewright.optimizer.graph.attention import attention_at
from fusewright.optimizer.graph.query import is_op, name_of
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import Body, Context, Match, NativeOp, Usage


def _body(usage: Usage) -> Body:
    has_mask = usage.input_count > 3
    text = f"""
        asking = Transpose <perm = [0, 2, 1, 3]> (queries)
        answering = Transpose <perm = [0, 2, 3, 1]> (keys)
        offered = Transpose <perm = [0, 2, 1, 3]> (values)
        products = MatMul (asking, answering)
        factor = Constant <value_float: float = @scale> ()
        scores = Mul (products, factor)
        masked = {"Add (scores, mask)" if has_mask else "Identity (scores)"}
        shares = Softmax <axis = -1> (masked)
        mixed = MatMul (shares, offered)
        output = Transpose <perm = [0, 2, 1, 3]> (mixed)
    """
    return Body(text, "masked" if has_mask else "")


def _match(softmax: ir.Node, context: Context) -> Match | None:
    block = attention_at(softmax)
    mask = [block.mask] if block and block.mask else []
    if block is None or not _are_plain(block.parts, mask):
        return None
    algorithm = context.algorithms.for_floats(name_of(softmax))
    attributes = {"scale": block.scale, "algorithm": algorithm}
    return Match(block.nodes, [*block.parts, *mask], attributes, "Attention", to_float=True)


def _are_plain(inputs: list[ir.Value], mask: list[ir.Value]) -> bool:
    is_float = all(value.dtype == ir.DataType.FLOAT for value in (*inputs, *mask))
    return is_float and all(value.shape is not None and len(value.shape) <= 4 for value in mask)


OP = NativeOp(
    ops.ATTENTION,
    _body,
    lambda node: is_op(node, "Softmax"),
    _match,
    inputs=("queries", "keys", "values", "mask"),
    is_exact=False,
)
