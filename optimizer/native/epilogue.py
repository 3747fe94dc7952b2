"""Finds the nodes after a layer that its kernel can do while the sums are in registers.

Taken, in any order: activations, arithmetic with constants, one Add, Sub or Mul with a second
tensor, and the last QuantizeLinear among them. A Q/DQ pair on the way loses its rounding, but keeps
its clamp if that may be all that is left of a Relu. The chain ends where another node reads too.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.epilogue import links_after, readers_of
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.layers import is_int8_layer
from fusewright.optimizer.graph.qdq import (
    DEQUANTIZE,
    ONLY_ROUNDS,
    QUANTIZE,
    Activation,
    Grid,
    activation_behind,
    grid_of,
    real_constant,
)
from fusewright.optimizer.graph.query import is_op, known_rank, other_input
from fusewright.optimizer.graph.scaling import (
    Doubles,
    arithmetic_scaling,
    batchnorm_scaling,
    is_in_training,
)
from fusewright.optimizer.native.ops import EpilogueStep
from fusewright.optimizer.native.steps import (
    Steps,
    clamp_of,
    gate_steps,
    in_units,
    then,
    unary_steps,
)

_IMAGE_RANK = 4
_SMALLEST_FACTOR = 1e-6


@dataclass(frozen=True)
class Epilogue:
    """`values * scale + bias`, by channel, and then the steps. All are in real units."""

    nodes: tuple[ir.Node, ...]
    """Those that it replaces, in order."""
    output: ir.Value
    scale: Doubles
    bias: Doubles
    on_images: bool
    """Channels are axis 1 of four, and not the last axis."""
    steps: Steps = ()
    operand: ir.Value | None = None
    output_grid: Grid | None = None
    """None where the output stays in float."""

    @property
    def unit(self) -> float:
        """The kernel counts in output steps, which saves it a multiply before it rounds."""
        return self.output_grid.scale if self.output_grid else 1.0

    @property
    def max_constant_rank(self) -> int:
        """With more axes, a constant could raise the output's rank."""
        return _IMAGE_RANK if self.on_images else known_rank(self.output) or 1

    def kernel_steps(self) -> Steps:
        """The steps in the kernel's unit, less a last clip that saturation does anyway."""
        steps = list(self.steps)
        if self.output_grid and steps and steps[-1].kind == "clip":
            (low, high), (lowest, highest) = steps[-1].arguments, self.output_grid.bounds
            if low <= lowest and high >= highest:
                steps.pop()
        return in_units(steps, self.unit)


def longest(first: Epilogue, is_only_entered: Callable[[ir.Value], bool]) -> Epilogue | None:
    """It ends in a DequantizeLinear only where no reader could use the levels instead."""
    for epilogue in reversed(list(_growing(first))):
        is_restored = is_op(epilogue.nodes[-1], DEQUANTIZE)
        suits = not is_restored or is_only_entered(epilogue.output) or _leaves_int8(epilogue)
        if suits and _may_end(epilogue):
            return epilogue
    return None


def taking(epilogue: Epilogue, node: ir.Node) -> Epilogue | None:
    """With one more node, which reads its output."""
    longer = _extended(epilogue, node)
    return longer and replace(longer, nodes=(*epilogue.nodes, node), output=node.outputs[0])


def op_types_of(nodes: Iterable[ir.Node]) -> list[str]:
    """For a label, and so without Q and DQ."""
    return [node.op_type for node in nodes if not is_op(node, QUANTIZE, DEQUANTIZE)]


def by_channel(
    value: ir.Value | None, channels: int, on_images: bool, max_rank: int = 1
) -> Doubles | None:
    """A finite constant that varies along the channels at most, as one value for each.

    They are axis 1 of an image, and otherwise the last axis, of at most `max_rank`.
    """
    array, axis = real_constant(value), -3 if on_images else -1
    if array is None or array.ndim > (4 if on_images else max_rank) or not np.isfinite(array).all():
        return None
    length = array.shape[axis] if array.ndim >= -axis else 1
    fits = array.size == length and length in (1, channels)
    return np.broadcast_to(array.ravel(), channels) if fits else None


def _is_one_pixel(value: ir.Value) -> bool:
    return value.shape is not None and tuple(value.shape[2:]) == (1, 1)


def _leaves_int8(restored: Epilogue) -> bool:
    """Whether its last pair is only there because the runtime's Conv cannot write floats."""
    is_optional = bool(restored.nodes[-2].meta.get(ONLY_ROUNDS))
    return is_optional and not any(map(_works_on_levels, restored.output.consumers()))


def _works_on_levels(node: ir.Node) -> bool:
    return is_int8_layer(node) or any(
        is_op(later, QUANTIZE) or (is_op(later, "Relu", "Clip") and _works_on_levels(later))
        for later in node.successors()
    )


def _may_end(epilogue: Epilogue) -> bool:
    """A curve is exact enough for a gate or a level, but not for a tiny probability."""
    kinds = [step.kind for step in epilogue.steps if step.kind in ("curve", "multiply")]
    return epilogue.output_grid is not None or kinds[-1:] != ["curve"]


def _growing(epilogue: Epilogue) -> Iterator[Epilogue]:
    yield epilogue
    for link in links_after(epilogue.nodes[-1], readers_of):
        longer = taking(epilogue, link[0]) if len(link) == 1 else _gated(epilogue, link)
        if longer is None:
            return
        epilogue = longer
        yield epilogue


def _gated(epilogue: Epilogue, link: list[ir.Node]) -> Epilogue | None:
    if epilogue.output_grid:
        return None
    longer = replace(epilogue, nodes=(*epilogue.nodes, *link), output=link[-1].outputs[0])
    if gate := gate_steps(link, epilogue.output, epilogue.max_constant_rank):
        return replace(longer, steps=then(epilogue.steps, gate))
    # v * gate(v * f), with a factor for each channel, is u * gate(u) / f for u = v * f.
    is_bare = epilogue.on_images and not epilogue.steps and is_op(link[0], "Mul")
    linear = _linear(epilogue, link[0]) if is_bare else None
    gate = linear and gate_steps(link[1:], link[0].outputs[0], epilogue.max_constant_rank)
    if not linear or not gate or np.abs(factors := linear[0]).min() < _SMALLEST_FACTOR:
        return None
    inverse = ir.tensor((1 / factors).astype(np.float32).reshape(1, -1, 1, 1))
    return replace(
        longer,
        scale=epilogue.scale * factors,
        bias=epilogue.bias * factors,
        steps=(*gate, EpilogueStep("multiply", (1.0, 0))),
        operand=ir.val(link[0].name, const_value=inverse),
    )


def _extended(epilogue: Epilogue, node: ir.Node) -> Epilogue | None:
    if is_op(node, QUANTIZE, DEQUANTIZE) and node.inputs[0] is not epilogue.output:
        return None
    if grid := epilogue.output_grid:
        if not is_op(node, DEQUANTIZE) or grid_of(node) != grid:
            return None
        steps = then(epilogue.steps, clamp_of(epilogue.nodes[-1], grid))
        return replace(epilogue, steps=steps, output_grid=None)
    if is_op(node, QUANTIZE):
        grid = grid_of(node)
        return replace(epilogue, output_grid=grid) if grid else None
    if not epilogue.steps and (linear := _linear(epilogue, node)):
        factor, shift = linear
        return replace(epilogue, scale=epilogue.scale * factor, bias=epilogue.bias * factor + shift)
    if more := unary_steps(node, epilogue.output, epilogue.max_constant_rank):
        return replace(epilogue, steps=then(epilogue.steps, more))
    return _with_operand(epilogue, node) if is_op(node, "Add", "Sub", "Mul") else None


def _linear(epilogue: Epilogue, node: ir.Node) -> tuple[Doubles, Doubles] | None:
    """The factor and the shift of a node that is linear in each channel."""
    is_first = node.inputs[0] is epilogue.output
    if is_op(node, "BatchNormalization") and is_first and epilogue.on_images:
        return _normalization(node, len(epilogue.scale))
    if not is_op(node, "Add", "Sub", "Mul"):
        return None
    other, channels = other_input(node, epilogue.output), len(epilogue.scale)
    values = by_channel(other, channels, epilogue.on_images, epilogue.max_constant_rank)
    return None if values is None else arithmetic_scaling(node, epilogue.output, values)


def _normalization(node: ir.Node, channels: int) -> tuple[Doubles, Doubles] | None:
    parts = [a for a in map(real_constant, node.inputs[1:]) if a is not None and a.size == channels]
    if len(parts) != 4 or is_in_training(node):
        return None
    return batchnorm_scaling(node, (part.ravel() for part in parts))


def _with_operand(epilogue: Epilogue, node: ir.Node) -> Epilogue | None:
    is_first = node.inputs[0] is epilogue.output
    other = other_input(node, epilogue.output)
    if epilogue.operand is not None or other is epilogue.output:
        return None
    stored = activation_behind(other) or Activation(other, Grid(1.0, 0))
    operand, scale, zero_point = stored.levels, stored.grid.scale, stored.grid.zero_point
    if epilogue.on_images:
        # The kernel broadcasts sizes as ONNX does, but only 4 axes can be put channels-last.
        if (known_rank(other) or known_rank(operand)) != _IMAGE_RANK:
            return None
        # The gates of a squeeze-and-excite block are better off as the image's operand.
        if _is_one_pixel(epilogue.output) and not _is_one_pixel(other):
            return None
    steps = [EpilogueStep("multiply" if is_op(node, "Mul") else "add", (scale, zero_point))]
    if is_op(node, "Sub"):
        negated = [EpilogueStep("affine", (-1.0, 0.0)), *steps]
        steps = [EpilogueStep("add", (-scale, zero_point))] if is_first else negated
    declare(other, ir.DataType.FLOAT)
    return replace(epilogue, steps=then(epilogue.steps, steps), operand=operand)
