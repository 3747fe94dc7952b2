"""What does not depend on the inputs' values is computed once, here.

Only sizes that the model's inputs fix count as known, never those of a sample. Left alone: random
ops, results much larger than what they replace, and whatever would undo a model's quantization.
"""

from math import prod

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.evaluate import evaluate
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    has_body,
    is_constant,
    is_op,
    is_unused,
    name_of,
    required_input,
)
from fusewright.optimizer.graph.randomness import is_random
from fusewright.optimizer.graph.shape_values import Dim, Dims, static

_MAX_GROWTH_BYTES = 16 * 1024
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_NUMBERS = frozenset(
    ir.DataType[name] for name in ("FLOAT", "FLOAT16", "DOUBLE", "BOOL", *_INTEGERS)
)


def _fold_constants(rewriter: Rewriter, node: ir.Node) -> bool:
    operands = [value for value in node.inputs if value is not None]
    results = [value for value in node.outputs if value.name]
    if not operands or not all(map(is_constant, operands)) or is_random(node) or has_body(node):
        return False
    if is_op(node, "DequantizeLinear", "Identity") or not all(map(_is_number, operands + results)):
        return False
    if is_op(node, "Cast") and _widens_weights(rewriter, operands[0], results[0]):
        raise DeclinedError("it would undo the quantization of a weight")
    _refuse_growth(node, sum(_bytes_of(rewriter, value) for value in results))
    arrays = evaluate(rewriter, node)
    _refuse_growth(node, sum(array.nbytes for array in arrays))
    for value, array in [(v, a) for v, a in zip(results, arrays, strict=True) if not is_unused(v)]:
        _make_constant(rewriter, node, value, array)
    return True


def _make_constant(rewriter: Rewriter, node: ir.Node, value: ir.Value, array: np.ndarray) -> None:
    rewriter.supersede(value, rewriter.constant(node, array, name_of(value)))


def _is_number(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype in _NUMBERS


def _widens_weights(rewriter: Rewriter, operand: ir.Value, result: ir.Value) -> bool:
    return (
        operand.dtype in (ir.DataType.INT8, ir.DataType.UINT8)
        and result.dtype not in (ir.DataType.INT8, ir.DataType.UINT8)
        and (rewriter.shapes.rank(operand) or 0) >= 2
    )


def _bytes_of(rewriter: Rewriter, value: ir.Value) -> int:
    """Zero where it is not known yet."""
    sizes = static(rewriter.shapes.dims(value))
    return 0 if sizes is None or value.dtype is None else int(prod(sizes) * value.dtype.itemsize)


def _refuse_growth(node: ir.Node, added: int) -> None:
    if added <= _MAX_GROWTH_BYTES:
        return
    freed = sum(
        value.const_value.nbytes
        for value in set(node.inputs)
        if value is not None and value.const_value is not None and value.consumers() == (node,)
    )
    if added - freed > _MAX_GROWTH_BYTES:
        raise DeclinedError(f"it would add {added - freed:,} bytes to the file")


def _fold_shapes(rewriter: Rewriter, node: ir.Node) -> bool:
    result = node.outputs[0]
    sizes = static(rewriter.shapes.entries(result))
    if sizes is None or result.dtype is None or all(map(is_constant, node.inputs)):
        return False
    array = np.array(sizes, result.dtype.numpy())
    _make_constant(rewriter, node, result, array if rewriter.shapes.rank(result) else array[0])
    return True


def _fold_reshape_target(rewriter: Rewriter, node: ir.Node) -> bool:
    """A size that the input has on the same axis becomes 0, which copies it at run time."""
    computed = required_input(node, 1)
    target = rewriter.shapes.entries(computed)
    if target is None or is_constant(computed) or (0 in target and attribute(node, "allowzero")):
        return False
    fixed = _constant_target(rewriter.shapes.dims(node.inputs[0]) or (), target)
    if fixed is None:
        raise DeclinedError("its target needs a size that is only known at run time")
    node.attributes.pop("allowzero", None)
    constant = rewriter.constant(node, np.array(fixed, np.int64), f"{node.name}_shape")
    rewriter.set_input(node, 1, constant)
    return True


def _constant_target(source: Dims, target: Dims) -> tuple[int, ...] | None:
    copied: list[Dim] = [
        0 if isinstance(dim, str) and source[axis : axis + 1] == (dim,) else dim
        for axis, dim in enumerate(target)
    ]
    # -1 stands for a lone unknown only among positive sizes: an empty batch leaves it undefined.
    if sum(isinstance(dim, str) or dim <= 0 for dim in copied) == 1:
        copied = [-1 if isinstance(dim, str) else dim for dim in copied]
    return static(tuple(copied))


def _scalar_range(rewriter: Rewriter, node: ir.Node) -> bool:
    """The runtime takes a one-element vector for a scalar, but only until it is a constant."""
    arrays = {index: constant_of(value) for index, value in enumerate(node.inputs)}
    vectors = {i: array for i, array in arrays.items() if array is not None and array.shape == (1,)}
    for index, vector in vectors.items():
        rewriter.set_input(node, index, rewriter.constant(node, vector[0], f"{node.name}_scalar"))
    return bool(vectors)


RULES = (
    Rule("scalar-range", "Constant operands of a Range made scalars", ("Range",), _scalar_range),
    Rule("fold-constants", "Node with constant inputs computed ahead", (), _fold_constants),
    Rule(
        "fold-shapes",
        "Sizes that never change made constant",
        ("Shape", "Size", "Gather", "Slice"),
        _fold_shapes,
    ),
    Rule(
        "fold-reshape-target",
        "Computed Reshape target made constant, with its dynamic axes kept",
        ("Reshape",),
        _fold_reshape_target,
    ),
)
