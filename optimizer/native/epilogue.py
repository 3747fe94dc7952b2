"""Finds the nodes after a layer that its kernel can do while the sums are in registers.

Taken: a MatMul's bias, one Add of a uint8 tensor, Relu, Clip and LeakyRelu, in any order, and the
last QuantizeLinear among them. A Q/DQ pair on the way loses its rounding but keeps its clamp,
which may be all that is left of a Relu. The chain ends at a value that anything else reads.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    sole_consumer,
)
from optimizer.native import ops
from optimizer.native.ops import Step
from optimizer.native.products import Product, channel_constant
from optimizer.native.quantized import DEQUANTIZE, QUANTIZE, Grid, activation_behind, grid_of

_FLOAT_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Epilogue:
    """A layer and the nodes fused into it. The bias and the steps are in real units."""

    nodes: tuple[ir.Node, ...]
    bias: NDArray[np.float64]
    steps: tuple[Step, ...] = ()
    operand: ir.Value | None = None
    output_grid: Grid | None = None
    """None where the output stays in float."""

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def label(self) -> str:
        return "+".join(n.op_type for n in self.nodes if not is_op(n, QUANTIZE, DEQUANTIZE))

    @property
    def unit(self) -> float:
        """The kernel counts in output steps, which saves it a multiply before it rounds."""
        return self.output_grid.scale if self.output_grid else 1.0

    def kernel_steps(self) -> list[Step]:
        """The steps in the kernel's unit, less a last clip that saturation does anyway."""
        steps = list(self.steps)
        if self.output_grid and steps and steps[-1].kind == "clip":
            (low, high), (lowest, highest) = steps[-1].arguments, self.output_grid.bounds
            if low <= lowest and high >= highest:
                steps.pop()
        return [_in_units(step, self.unit) for step in steps]


def find_epilogue(layer: ir.Node, product: Product) -> Epilogue:
    """The longest that ends in uint8, or if none does, the longest."""
    found = list(_growing(Epilogue((layer,), product.bias), product))
    return next((epilogue for epilogue in reversed(found) if epilogue.output_grid), found[-1])


def _growing(first: Epilogue, product: Product) -> Iterator[Epilogue]:
    epilogue: Epilogue | None = first
    while epilogue:
        yield epilogue
        node = sole_consumer(epilogue.output)
        if node is None:
            return
        longer = _taking(epilogue, node, product)
        epilogue = longer and replace(longer, nodes=(*epilogue.nodes, node))


def _taking(epilogue: Epilogue, node: ir.Node, product: Product) -> Epilogue | None:
    if is_op(node, "Add"):
        return None if epilogue.output_grid else _taking_add(epilogue, node, product)
    if node.inputs[0] is not epilogue.output:
        return None
    if grid := epilogue.output_grid:
        if not is_op(node, DEQUANTIZE) or grid_of(node) != grid:
            return None
        steps = _then(epilogue.steps, Step("clip", grid.bounds))
        return replace(epilogue, steps=steps, output_grid=None)
    if is_op(node, QUANTIZE):
        grid = grid_of(node)
        return replace(epilogue, output_grid=grid) if grid else None
    step = _activation_step(node)
    return replace(epilogue, steps=_then(epilogue.steps, step)) if step else None


def _taking_add(epilogue: Epilogue, add: ir.Node, product: Product) -> Epilogue | None:
    other = add.inputs[1] if add.inputs[0] is epilogue.output else add.inputs[0]
    if product.op_type == ops.MATMUL and not epilogue.steps:
        # With more axes, the constant could raise the output's rank.
        bias = channel_constant(other, len(epilogue.bias), max_rank=1)
        if bias is not None:
            return replace(epilogue, bias=epilogue.bias + bias)

    operand = activation_behind(other)
    if operand is None or epilogue.operand is not None:
        return None
    # The kernel broadcasts sizes as Add does, but only 4 axes can be put channels-last.
    if product.op_type == ops.CONV and _rank(other, operand.levels) != 4:
        return None
    step = Step("add", (operand.grid.scale, operand.grid.zero_point))
    return replace(epilogue, steps=(*epilogue.steps, step), operand=operand.levels)


def _rank(*same_shaped: ir.Value | None) -> int | None:
    shapes = (value.shape for value in same_shaped if value is not None)
    return next((len(shape) for shape in shapes if shape is not None), None)


def _activation_step(node: ir.Node) -> Step | None:
    if is_op(node, "Relu"):
        return Step("clip", (0.0, math.inf))
    if is_op(node, "LeakyRelu"):
        multiplier = round(attribute(node, "alpha", 0.01) * 2**ops.SLOPE_FRACTION_BITS)
        return Step("leaky_relu", (multiplier,))
    if is_op(node, "Clip"):
        low, high = _bound(node, 1, -math.inf), _bound(node, 2, math.inf)
        return Step("clip", (low, high)) if low <= high else None
    return None


def _bound(clip: ir.Node, index: int, default: float) -> float:
    """NaN where it is not a constant."""
    if input_at(clip, index) is None:
        return default
    bound = constant_of(clip.inputs[index])
    return math.nan if bound is None else float(bound.item())


def _then(steps: Sequence[Step], step: Step) -> tuple[Step, ...]:
    """Two clips in a row are one."""
    if steps and steps[-1].kind == step.kind == "clip":
        low, high = step.arguments
        bounds = tuple(min(max(bound, low), high) for bound in steps[-1].arguments)
        return (*steps[:-1], Step("clip", bounds))
    return (*steps, step)


def _in_units(step: Step, unit: float) -> Step:
    if step.kind == "clip":
        bounds = (min(max(bound / unit, -_FLOAT_MAX), _FLOAT_MAX) for bound in step.arguments)
        return Step("clip", tuple(bounds))
    if step.kind == "add":
        scale, zero_point = step.arguments
        return Step("add", (scale / unit, zero_point))
    return step
