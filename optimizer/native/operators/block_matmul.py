"""MatMulNBits on our kernels, with as much around it as one node can take.

    BlockMatMul        [RMSNorm] -> product [+ residual]
    BlockProjections   [RMSNorm] -> two or three products, side by side, such as Q, K and V
    BlockGated         [RMSNorm] -> activation(product) * product

Each product has its own width and block. It rounds each block of the input to 8 bits.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.editor import take_over
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import (
    attribute,
    graph_of,
    is_op,
    name_of,
    other_input,
    producer_of,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.block_products import (
    BlockProduct,
    find_gate,
    is_block_product,
    operands_of,
    read_product,
)
from fusewright.optimizer.native.native_op import (
    Body,
    Context,
    Match,
    NativeOp,
    Usage,
    along_last_axis,
)
from fusewright.optimizer.native.operators.rms_norm import norm_behind, root_mean_square

_MOST_MATRICES = 3
_SHARED = f"""
    widths = Constant <value_ints: ints = @bits> ()
    whole_depth = Constant <value_int: int = @depth> ()
    at_0 = Constant <value_ints = [0]> ()
    at_1 = Constant <value_ints = [1]> ()
    at_end = Constant <value_ints = [-1]> ()
    first_two = Constant <value_ints = [0, 1]> ()
    same_two = Constant <value_ints = [0, 0, -1]> ()
    same_one = Constant <value_ints = [0, -1]> ()
    by_digit = Constant <value_ints = [-1, 1, 1, 1]> ()
    eight = Constant <value_int = 8> ()
    below_zero = Constant <value_int = -1> ()
    one = Constant <value_float = 1.0> ()
    top = Constant <value_float = 127.0> ()
    smallest_step = Constant <value_float = {2.0**-100!r}> ()
    input_shape = Shape (input)
    leading = Slice (input_shape, at_0, at_end)
    depth = Unsqueeze (whole_depth, at_0)
"""
# `#` stands for the matrix's number. Two shifts leave one level of a byte, whatever their width.
_PRODUCT = """
    at# = Constant <value_int = #> ()
    bits# = Gather (widths, at#)
    spare# = Sub (eight, bits#)
    downwards# = Neg (bits#)
    lifts# = Range (spare#, below_zero, downwards#)
    shaped_lifts# = Reshape (lifts#, by_digit)
    lift# = Cast <to = 2> (shaped_lifts#)
    drop# = Cast <to = 2> (spare#)
    lifted# = BitShift <direction = "LEFT"> (weights#, lift#)
    digits# = BitShift <direction = "RIGHT"> (lifted#, drop#)
    in_order# = Transpose <perm = [1, 2, 3, 0]> (digits#)
    levels# = Reshape (in_order#, same_two)
    sizes# = Shape (levels#)
    float_levels# = Cast <to = 1> (levels#)
    float_zeros# = Cast <to = 1> (zero_points#)
    centred# = Sub (float_levels#, float_zeros#)
    outer_sizes# = Gather (sizes#, first_two)
    by_block# = Concat <axis = 0> (outer_sizes#, at_1)
    factors# = Reshape (scales#, by_block#)
    real# = Mul (centred#, factors#)
    by_channel# = Reshape (real#, same_one)
    matrix# = Transpose (by_channel#)

    inner_at# = Add (first_two, at_1)
    inner_sizes# = Gather (sizes#, inner_at#)
    padded_depth# = ReduceProd (inner_sizes#)
    spare_depth# = Sub (padded_depth#, depth)
    padding_shape# = Concat <axis = 0> (leading, spare_depth#)
    padding# = ConstantOfShape (padding_shape#)
    padded# = Concat <axis = -1> (even, padding#)
    blocks_shape# = Concat <axis = 0> (leading, inner_sizes#)
    blocks# = Reshape (padded#, blocks_shape#)
    magnitudes# = Abs (blocks#)
    peak# = ReduceMax ALONG_BLOCKS
    exact_step# = Div (peak#, top)
    step# = Max (exact_step#, smallest_step)
    inverse# = Div (one, step#)
    steps# = Mul (blocks#, inverse#)
    whole_steps# = Round (steps#)
    rounded# = Mul (whole_steps#, step#)
    rows_shape# = Concat <axis = 0> (leading, padded_depth#)
    rows# = Reshape (rounded#, rows_shape#)
    product# = MatMul (rows#, matrix#)
"""
_GATE = """
    gate_sums, up_sums = Split HALVES (sums)
    slopes = Constant <value_floats: floats = @gate> ()
    linear = Gather (slopes, at0)
    cubic = Gather (slopes, at1)
    square = Mul (gate_sums, gate_sums)
    bend = Mul (square, cubic)
    steepness = Add (bend, linear)
    slope = Mul (steepness, gate_sums)
    share = Sigmoid (slope)
    activated = Mul (gate_sums, share)
    output = Mul (activated, up_sums)
"""
_SPLIT_COUNTS_OUTPUTS_SINCE = 18


def _body(usage: Usage) -> Body:
    count, normalizes = len(usage.attributes["bits"]), usage.attributes["normalizes"]
    along = along_last_axis(usage.opset, "magnitudes#", "at_end")
    lines = [_SHARED, "even = Mul (input, gain)" if normalizes else "even = Identity (input)"]
    lines += [_PRODUCT.replace("ALONG_BLOCKS", along).replace("#", str(i)) for i in range(count)]
    lines.append(f"joined = Concat <axis = -1> ({', '.join(f'product{i}' for i in range(count))})")
    if normalizes:
        # Dividing last keeps the order of the norm's sum out of the rounding.
        lines += [root_mean_square(usage.opset), "normal = Div (joined, rms)"]
    lines.append(f"sums = Add ({'normal' if normalizes else 'joined'}, bias)")
    if "gate" in usage.attributes:
        counts_outputs = usage.opset >= _SPLIT_COUNTS_OUTPUTS_SINCE
        halves = "<axis = -1, num_outputs = 2>" if counts_outputs else "<axis = -1>"
        lines.append(_GATE.replace("HALVES", halves))
    elif usage.input_count > len(_inputs(count)):
        lines.append("output = Add (sums, residual)")
    else:
        lines.append("output = Identity (sums)")
    return Body("\n".join(lines), f"of {usage.input_count} inputs" + " normalized" * normalizes)


def _inputs(matrices: int) -> tuple[str, ...]:
    roles = ("weights", "scales", "zero_points")
    return ("input", "gain", "bias", *(f"{r}{i}" for i in range(matrices) for r in roles))


def _match(node: ir.Node, context: Context) -> Match:
    own = read_product(node)
    products = _with_siblings(own, context)
    gates = list(filter(None, (find_gate(*pair) for pair in permutations(products, 2))))
    for gate in gates:
        if node in (gate.gate.node, gate.up.node):
            return _fused([gate.gate, gate.up], gate.nodes, context, _GATED, gate=gate.slopes)
    taken = {each.node for gate in gates for each in (gate.gate, gate.up)}
    # Layers are lowered from the end, so any later siblings are those that declined.
    nodes = [each.node for each in products]
    group = [each for each in products[: nodes.index(node) + 1] if each.node not in taken]
    if len(group := group[-_MOST_MATRICES:]) > 1:
        return _fused(group, [_side_by_side(group, context)], context, _PROJECTIONS)
    add = sole_consumer(own.result)
    if add is None or not is_op(add, "Add"):
        return _fused([own], [], context)
    residual = other_input(add, own.result)
    declare(residual, ir.DataType.FLOAT)
    return _fused([own], [add], context, residual=[residual])


def _with_siblings(own: BlockProduct, context: Context) -> list[BlockProduct]:
    """The products that read the same rows, in the order of the graph."""
    readers = set(required_input(own.node, 0).consumers())
    if len(readers) == 1:
        return [own]
    products = []
    for node in filter(readers.__contains__, graph_of(own.node)):
        is_wanted = is_block_product(node) and name_of(node) not in context.ruled_out
        if is_wanted and node.inputs[0] is own.node.inputs[0]:
            with suppress(DeclinedError):
                products.append(read_product(node))
    return products


def _side_by_side(group: Sequence[BlockProduct], context: Context) -> ir.Node:
    """A Concat of their results, for the kernel to replace. Their readers get a Split of it."""
    emit = context.editor.ahead_of(group[0].node, name_of(group[0].node))
    joined = emit("Concat", *(each.result for each in group), axis=-1)
    sizes = emit.ints(*(len(each.bias) for each in group))
    parts = emit.several(len(group), "Split", joined, sizes, axis=-1)
    for each, part in zip(group, parts, strict=True):
        take_over(each.result, part, producer_of(joined))
    return producer_of(joined)


def _fused(
    products: Sequence[BlockProduct],
    ending: Sequence[ir.Node],
    context: Context,
    op_name: str = "",
    residual: Sequence[ir.Value] = (),
    **attributes: Any,
) -> Match:
    first = products[0].node
    source, nodes = required_input(first, 0), [node for each in products for node in each.nodes]
    declare(source, ir.DataType.FLOAT)

    def constant(array: Any, role: str) -> ir.Value:
        return context.editor.constant(array, f"{name_of(first)}_{role}")

    is_private = set(source.consumers()) <= set(nodes) and not source.is_graph_output()
    norm = norm_behind(source) if is_private and source.graph is first.graph else None
    inputs = (
        [norm.source, norm.gain] if norm else [source, constant(np.ones(1, np.float32), "gain")]
    )
    bias = np.concatenate([each.bias for each in products])
    inputs.append(constant(bias if bias.any() else bias[:1], "bias"))
    for each in products:
        inputs += [*operands_of(each), constant(each.zero_points, "zero_points")]
    attributes |= {"depth": attribute(first, "K"), "bits": [each.bits for each in products]}
    attributes |= {"normalizes": 1, "epsilon": norm.epsilon} if norm else {"normalizes": 0}
    steps = ["RMSNorm"] * bool(norm) + ["MatMul"] * len(products)
    steps += [node.op_type for node in ending if not is_op(node, "Concat")]
    return Match(
        [*(norm.nodes if norm else ()), *nodes, *ending],
        [*inputs, *residual],
        attributes,
        "+".join(steps),
        to_float=True,
        op_name=op_name,
        layers=[each.node for each in products],
    )


_SINGLE, _PROJECTIONS, _GATED = ops.BLOCKWISE
_KIND: dict[str, Any] = {
    "is_layer": True,
    "takes_steps": False,
    "is_row_wise": True,
    "is_exact": False,
}
OPS = [
    NativeOp(_SINGLE, _body, is_block_product, _match, (*_inputs(1), "residual"), **_KIND),
    NativeOp(_PROJECTIONS, _body, inputs=_inputs(_MOST_MATRICES), **_KIND),
    NativeOp(_GATED, _body, inputs=_inputs(2), **_KIND),
]
