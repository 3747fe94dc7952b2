"""Which values grow or shrink with a dynamic axis, whatever lengths calibration saw.

A value has degree d if it scales like length^d. A sum over a dynamic axis, a size and a position
each bring 1. Products add their operands' degrees and quotients subtract them, so a sum divided by
its count, or linear attention by its normalizer, is back at 0. So is what a Softmax, a norm or
another bounded op returns. Only values of degree 0 fit float16 at every length.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.layers import LAYER_OPS
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    name_of,
    subgraphs_of,
)
from fusewright.optimizer.graph.shapes import Shapes
from fusewright.optimizer.quantization.sums import Sums

_LARGEST = float(np.finfo(np.float16).max)
_SQUASHING = (
    "Atan Cos Erf HardSigmoid Hardmax Log ReduceLogSum Sigmoid Sign Sin Softmax Softsign Tanh"
)
_NORMALIZING = (
    "GroupNormalization InstanceNormalization LayerNormalization LpNormalization "
    "MeanVarianceNormalization RMSNormalization"
)
_BOUNDED = f"{_SQUASHING} {_NORMALIZING} ConstantOfShape GRU LSTM OneHot RNN".split()
_MOVES = (
    "Cast CastLike Expand Gather GatherElements GatherND Pad Reshape Resize Slice Split Squeeze "
    "Tile Trilu Unsqueeze"
)
_FIRST_OPERAND_ONLY = _MOVES.split()
_SUMS = ("CumSum", "DFT", "ReduceL1", "ReduceSum")
# The result does not grow, but a sum inside the op does, and not every runtime widens that.
_AVERAGES = (
    "GlobalAveragePool",
    "InstanceNormalization",
    "LayerNormalization",
    "ReduceMean",
    "Softmax",
)


class Growth:
    """`counters` are the inputs that hold positions or lengths."""

    def __init__(self, model: ir.Model, counters: Iterable[ir.Value] = ()) -> None:
        self._shapes = Shapes(model)
        self._sums = Sums(self._shapes)
        self._degrees = defaultdict[ir.Value | None, float](float, dict.fromkeys(counters, 1.0))
        self._averages: set[ir.Node] = set()
        self._follow(model.graph)

    def degree(self, value: ir.Value) -> float:
        return round(self._degrees[value], 6)

    def needs_float32(self, node: ir.Node) -> bool:
        floats = (v for v in (*node.inputs, *node.outputs) if v and v.dtype == ir.DataType.FLOAT)
        return node in self._averages or any(map(self.degree, floats))

    def _follow(self, graph: ir.Graph) -> None:
        for node in graph:
            self._shapes.infer(node)
            axes = self._sums.dynamic_axes(node)
            self._sums.follow(node)
            if axes and is_op(node, *_AVERAGES):
                self._averages.add(node)
            if is_op(node, "If", "Loop", "Scan"):
                self._follow_bodies(node)
                continue
            for result in node.outputs:
                self._degrees[result] = self._of_result(node, result, axes)

    def _follow_bodies(self, node: ir.Node) -> None:
        """What a loop carries is taken to grow, unless its body bounds it."""
        bodies = list(subgraphs_of(node))
        for body in bodies:
            carried = len(body.inputs) - attribute(node, "num_scan_inputs", 0)
            for index, value in enumerate(body.inputs):
                self._degrees[value] = max(self._degrees[input_at(node, index)], index < carried)
            self._follow(body)
        # A Loop's body first returns its condition.
        for place, result in enumerate(node.outputs, -len(node.outputs)):
            self._degrees[result] = max(self._degrees[body.outputs[place]] for body in bodies)

    def _of_result(self, node: ir.Node, result: ir.Value, axes: int) -> float:
        if result.dtype == ir.DataType.BOOL or is_op(node, *_BOUNDED) or _clamps(node):
            return 0
        if (counted := self._of_count(node, result, axes)) is not None:
            return counted
        degrees = [self._degrees[value] for value in node.inputs if value is not None]
        if is_op(node, *_FIRST_OPERAND_ONLY):
            return degrees[0]
        if is_op(node, "Mul", "Einsum"):
            return sum(degrees) + axes
        if is_op(node, *LAYER_OPS, "MatMulInteger"):
            return max([sum(degrees[:2]) + axes, *degrees[2:]])
        if is_op(node, "Div"):
            return degrees[0] - degrees[1]
        if is_op(node, *_SUMS):
            return degrees[0] + axes
        if is_op(node, "ScatterElements", "ScatterND"):
            return max(degrees[0], degrees[2] + axes)
        if is_op(node, "Exp", "Softplus"):
            return max(degrees[0], 0)
        if is_op(node, "ReduceL2", "GlobalLpPool"):
            return degrees[0] + axes / float(attribute(node, "p", 2))
        if is_op(node, "ReduceSumSquare", "ReduceProd"):
            return 2 * degrees[0] + axes
        if (power := _power(node)) is not None:
            return degrees[0] * power
        # An operand of another type is a condition, an index or an axis.
        alike = (
            v
            for v in node.inputs
            if v and (v.dtype == result.dtype or None in (v.dtype, result.dtype))
        )
        return max((self._degrees[value] for value in alike), default=0)

    def _of_count(self, node: ir.Node, result: ir.Value, axes: int) -> float | None:
        """Of a size or a position. None for any other value."""
        if (sizes := self._shapes.entries(result)) is not None:
            return max((self._sums.axes_in((size,)) for size in sizes), default=0)
        if is_op(node, "ArgMax", "ArgMin") or (is_op(node, "TopK") and result.index() == 1):
            return axes
        if is_op(node, "Shape", "NonZero", "Range"):
            return 1
        if is_op(node, "Size", "ReduceProd"):
            known = self._shapes.dims if is_op(node, "Size") else self._shapes.entries
            if (factors := known(node.inputs[0])) is not None:
                return self._sums.axes_in(factors)
        return 1 if is_op(node, "Size") else None


def counting_inputs(model: ir.Model, peaks: Mapping[str, float]) -> list[ir.Value]:
    """Those that may be positions or lengths: not masks, pixels or rows of features."""
    return [
        value
        for value in model.graph.inputs
        if value.dtype in (ir.DataType.INT32, ir.DataType.INT64)
        and peaks[name_of(value)] > 1
        and len(dims := list(value.shape or ())) <= 3
        and all(size <= 1 for size in dims[1:] if isinstance(size, int))
    ]


def _clamps(node: ir.Node) -> bool:
    """Exporters write a missing bound as the largest float."""
    bounds = [constant_of(input_at(node, index)) for index in (1, 2) if is_op(node, "Clip")]
    return bool(bounds) and all(b is not None and abs(float(b.item())) < _LARGEST for b in bounds)


def _power(node: ir.Node) -> float | None:
    if is_op(node, "Pow") and (exponents := constant_of(node.inputs[1])) is not None:
        return float(exponents.max(initial=-np.inf))
    return {"Sqrt": 0.5, "Reciprocal": -1}.get(node.op_type)
