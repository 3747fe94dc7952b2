"""Writes the standard ops that stand for one of the runtime's own."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.query import RUNTIME_DOMAIN, constant_of, is_unused, producer_of

# A list holds sizes or axes, and a number takes the node's float type.
Operand = ir.Value | NDArray[Any] | np.generic | list[int] | float | None


def runtime_ops(*op_types: str) -> tuple[str, ...]:
    """As a rule names them."""
    return tuple(f"{RUNTIME_DOMAIN}.{op_type}" for op_type in op_types)


def is_read(node: ir.Node, *outputs: int) -> bool:
    return any(not is_unused(value) for at, value in enumerate(node.outputs) if at in outputs)


def inputs_of(node: ir.Node, count: int) -> list[ir.Value | None]:
    """With None for those left off. Any further input would change what the op does."""
    if extra := next(filter(None, node.inputs[count:]), None):
        raise DeclinedError(f"it also reads '{extra.name}'")
    return [*node.inputs, *[None] * count][:count]


def required_constant(value: ir.Value | None) -> NDArray[Any]:
    if (array := constant_of(value)) is None:
        raise DeclinedError("its weights, scales or zero points are no constants")
    return array


class Spelling:
    """A call puts an op ahead of the node. Making one may decline, so that comes first."""

    def __init__(self, rewriter: Rewriter, node: ir.Node) -> None:
        self.rewriter, self.node = rewriter, node
        types = (value.dtype for value in (*node.inputs, *node.outputs) if value is not None)
        dtype = next((each for each in types if each and each.is_floating_point()), None)
        if dtype is None:
            raise DeclinedError("the type of its input is unknown")
        self.dtype = dtype

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.rewriter.emit(self.node, op_type, *map(self.value, operands), **attributes)

    def value(self, operand: Operand) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if not isinstance(operand, np.ndarray | np.generic):
            dtype = np.int64 if isinstance(operand, list) else self.dtype.numpy()
            operand = np.array(operand, dtype)
        return self.rewriter.constant(self.node, operand, f"{self.node.name}_constant")

    def layer(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        """The op that takes over the node's name, by which plans and reports know a layer."""
        result = self(op_type, *operands, **attributes)
        producer_of(result).name = self.node.name
        return result

    def plus(self, total: ir.Value, *addends: Operand) -> ir.Value:
        for addend in addends:
            total = total if addend is None else self("Add", total, addend)
        return total

    def finish(self, *results: ir.Value | None) -> bool:
        """Hand the node's readers these, in the order of its outputs."""
        pairs = zip(self.node.outputs, results, strict=False)
        for old, new in [(old, new) for old, new in pairs if new and not is_unused(old)]:
            if old.dtype is not None:
                declare(new, old.dtype)
            self.rewriter.supersede(old, new)
        return True
