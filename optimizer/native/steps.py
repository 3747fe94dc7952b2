"""Reads activations and arithmetic with numbers as steps of an epilogue, in real units."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.qdq import (
    DEQUANTIZE,
    ONLY_ROUNDS,
    QUANTIZE,
    Grid,
    grid_of,
    real_constant,
)
from fusewright.optimizer.graph.query import attribute, constant_of, input_at, is_op, other_input
from fusewright.optimizer.graph.scaling import arithmetic_scaling
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.ops import EpilogueStep

Steps = tuple[EpilogueStep, ...]

_FLOAT_MAX = float(np.finfo(np.float32).max)

# Near-minimax fits of each S-curve, as arguments of `curve`. Times x, each is within 3e-5 of
# the true activation, and it is exactly 0 or 1 beyond the limit whose inverse comes first.
_SIGMOID = (
    1 / 14,
    3.49996257,
    21.093249,
    19.1863696,
    1.65030386,
    22.3581256,
    50.6074358,
    16.8940269,
)
_GELU = {
    "none": (
        1 / 4.5,
        1.79530415,
        2.3710313,
        7.25121625,
        1.3671663,
        4.6984678,
        9.58451409,
        10.286403,
    ),
    "tanh": (
        1 / 4.5,
        1.79532504,
        2.40086784,
        6.25713422,
        1.0141268,
        4.73302751,
        8.95745534,
        8.24437908,
    ),
}
# A Q/DQ pair whose range reaches this far leaves a sigmoid as it is, but for calibration's luck.
_NEARLY_ONE = 0.9


def unary_steps(node: ir.Node, value: ir.Value, max_rank: int) -> Steps | None:
    """What the node does to the value, if all else that it reads are single numbers."""
    if is_op(node, "Add", "Sub", "Mul", "Div"):
        return _with_number(node, value, max_rank)
    if node.inputs[0] is not value:
        return None
    if is_op(node, "Relu"):
        return (EpilogueStep("clip", (0.0, math.inf)),)
    if is_op(node, "Clip"):
        low, high = _bound(node, 1, -math.inf), _bound(node, 2, math.inf)
        return (EpilogueStep("clip", (low, high)),) if low <= high else None
    if is_op(node, "LeakyRelu"):
        multiplier = round(attribute(node, "alpha", 0.01) * 2**ops.SLOPE_FRACTION_BITS)
        return (EpilogueStep("leaky_relu", (multiplier,)),)
    if is_op(node, "HardSigmoid"):
        ramp = (attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5))
        return EpilogueStep("affine", ramp), EpilogueStep("clip", (0.0, 1.0))
    if is_op(node, "HardSwish"):
        return (EpilogueStep("hard_gate", (1 / 6, 0.5, 0.0, 1.0)),)
    if is_op(node, "Sigmoid"):
        return (EpilogueStep("curve", _SIGMOID),)
    if is_op(node, "Gelu"):
        return (EpilogueStep("gate", _GELU[attribute(node, "approximate", "none")]),)
    return None


def gate_steps(link: Sequence[ir.Node], value: ir.Value, max_rank: int) -> Steps | None:
    """Of `value * f(value)`, as SiLU and HardSwish are often spelled."""
    branch = _branch(value, link[:-1], max_rank) if is_op(link[-1], "Mul") else None
    return _as_gate(branch) if branch else None


def clamp_of(quantize: ir.Node, grid: Grid) -> Steps:
    """What must remain of a Q/DQ pair."""
    return () if quantize.meta.get(ONLY_ROUNDS) else (EpilogueStep("clip", grid.bounds),)


def then(steps: Sequence[EpilogueStep], more: Iterable[EpilogueStep]) -> Steps:
    """Two clips in a row are one, and so are two affine steps."""
    joined = list(steps)
    for step in more:
        if joined and joined[-1].kind == step.kind == "clip":
            low, high = step.arguments
            bounds = tuple(min(max(bound, low), high) for bound in joined.pop().arguments)
            joined.append(EpilogueStep("clip", bounds))
        elif joined and joined[-1].kind == step.kind == "affine":
            (scale, offset), (factor, shift) = joined.pop().arguments, step.arguments
            joined.append(EpilogueStep("affine", (scale * factor, offset * factor + shift)))
        else:
            joined.append(step)
    return tuple(joined)


def in_units(steps: Iterable[EpilogueStep], unit: float) -> Steps:
    """The same steps, for values that count in `unit`."""
    return then((), (each for step in steps for each in _in_units(step, unit)))


def _in_units(step: EpilogueStep, unit: float) -> Steps:
    first, *rest = step.arguments
    if step.kind == "clip":
        bounds = (min(max(bound / unit, -_FLOAT_MAX), _FLOAT_MAX) for bound in step.arguments)
        return (EpilogueStep("clip", tuple(bounds)),)
    if step.kind == "affine":
        return (EpilogueStep("affine", (first, rest[0] / unit)),)
    if step.kind == "add":
        return (EpilogueStep("add", (first / unit, *rest)),)
    if step.kind in ("hard_gate", "gate"):
        return (EpilogueStep(step.kind, (first * unit, *rest)),)
    if step.kind == "curve":
        return EpilogueStep("curve", (first * unit, *rest)), EpilogueStep("affine", (1 / unit, 0.0))
    if step.kind in ("leaky_relu", "multiply"):
        return (step,)
    # Verification holds a kernel to its definition, and so would not notice a wrong unit.
    raise NotImplementedError(f"how the step '{step.kind}' changes with the unit")


def _with_number(node: ir.Node, value: ir.Value, max_rank: int) -> Steps | None:
    constant = real_constant(other_input(node, value))
    if constant is None or constant.size != 1 or constant.ndim > max_rank:
        return None
    if not np.isfinite(constant).all() or (is_op(node, "Div") and not constant.any()):
        return None
    scaling = arithmetic_scaling(node, value, constant)
    return (EpilogueStep("affine", tuple(each.item() for each in scaling)),) if scaling else None


def _bound(clip: ir.Node, index: int, default: float) -> float:
    """NaN where it is not a constant."""
    if input_at(clip, index) is None:
        return default
    bound = constant_of(clip.inputs[index])
    return math.nan if bound is None else float(bound.item())


def _branch(value: ir.Value, chain: Iterable[ir.Node], max_rank: int) -> Steps | None:
    steps: Steps = ()
    nodes = iter(chain)
    for node in nodes:
        if is_op(node, QUANTIZE):
            grid, restore = grid_of(node), next(nodes, node)
            after = grid_of(restore) if is_op(restore, DEQUANTIZE) else None
            if not grid or not after:
                return None
            follows_curve = bool(steps) and steps[-1].kind == "curve"
            if not (follows_curve and grid.bounds[1] >= _NEARLY_ONE):
                steps = then(steps, clamp_of(node, grid))
            if after != grid:
                shift = (grid.zero_point - after.zero_point) * after.scale
                steps = then(steps, [EpilogueStep("affine", (after.scale / grid.scale, shift))])
            value = restore.outputs[0]
        elif more := unary_steps(node, value, max_rank):
            steps, value = then(steps, more), node.outputs[0]
        else:
            return None
    return steps


def _as_gate(branch: Steps) -> Steps | None:
    scale, offset = 1.0, 0.0
    if branch and branch[0].kind == "affine":
        (scale, offset), branch = branch[0].arguments, branch[1:]
    kinds = [step.kind for step in branch]
    if kinds == ["curve"] and not offset:
        first, *rest = branch[0].arguments
        return (EpilogueStep("gate", (first * scale, *rest)),)
    if kinds not in (["clip"], ["clip", "affine"]):
        return None
    factor, shift = branch[1].arguments if len(branch) > 1 else (1.0, 0.0)
    bounds = sorted(bound * factor + shift for bound in branch[0].arguments)
    ramp = (scale * factor, offset * factor + shift, *bounds)
    return (EpilogueStep("hard_gate", ramp),) if all(map(math.isfinite, ramp)) else None
