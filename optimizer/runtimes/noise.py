"""Gives all models the same random numbers while they are judged, so that noise is no error.

A seed would not do: a seeded op draws on from run to run, so one sample of another length would
put two models out of step for good. Instead each random op reads its values from an extra input.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.opset import MIN_OPSET, raise_opset
from fusewright.optimizer.graph.query import (
    attribute,
    every_node,
    input_at,
    required_input,
    standard_opset,
)
from fusewright.optimizer.graph.randomness import is_random
from fusewright.optimizer.runtimes.session import Feed

NORMAL, UNIFORM = "fusewright/normal", "fusewright/uniform"
# A larger tensor repeats the values. A prime keeps that out of step with its axes.
_VALUES = 65521
_FLOAT = ir.DataType.FLOAT


def draws_noise(model: ir.Model) -> bool:
    return any(map(is_random, every_node(model)))


@lru_cache(maxsize=1)
def noise_feed(draw: int) -> Feed:
    """The extra inputs of a model `with_fed_noise`, for the sample with this number."""
    random = np.random.default_rng(draw)
    return {
        NORMAL: random.standard_normal(_VALUES, np.float32),
        UNIFORM: random.random(_VALUES, np.float32),
    }


def with_fed_noise(model: ir.Model) -> ir.Model:
    """A copy without random ops, which also takes a `noise_feed`."""
    model = model.clone()
    if any(is_random(node) for each in model.functions.values() for node in each.all_nodes()):
        InlinePass()(model)
    if (standard_opset(model) or MIN_OPSET) < MIN_OPSET:
        raise_opset(model, MIN_OPSET)
    tables = {name: ir.val(name, _FLOAT, ir.Shape([_VALUES])) for name in (NORMAL, UNIFORM)}
    model.graph.inputs.extend(tables.values())
    editor = Editor(model)
    for node in [node for node in model.graph.all_nodes() if is_random(node)]:
        results = _REPLACEMENTS[node.op_type](_Writer(editor, node, tables), node)
        for old, new in zip(node.outputs, results, strict=False):
            new.name, new.type, new.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        if node.graph is not None:
            node.graph.remove(node, safe=True)
    return model


class _Writer:
    """Puts nodes ahead of the random one."""

    def __init__(self, editor: Editor, node: ir.Node, tables: dict[str, ir.Value]) -> None:
        self._editor, self._node, self._tables = editor, node, tables

    def op(self, op_type: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
        return self._editor.insert_before(self._node, op_type, inputs, "noise", attributes)

    def ints(self, *values: int) -> ir.Value:
        return self.op("Constant", value=ir.tensor(np.array(values, np.int64)))

    def number(self, value: float) -> ir.Value:
        return self.op("Constant", value=ir.tensor(np.array(value, np.float32)))

    def floats(self, value: ir.Value) -> ir.Value:
        return self.op("Cast", value, to=_FLOAT.value)

    def typed(self, value: ir.Value, default: ir.DataType | None) -> ir.Value:
        """In the node's `dtype`, or else in that type."""
        return self.op("Cast", value, to=attribute(self._node, "dtype", (default or _FLOAT).value))

    def drawn(self, table: str, shape: ir.Value) -> ir.Value:
        size = self.op("ReduceProd", self.op("Concat", shape, self.ints(1), axis=0))
        repeats = self.op("Add", self.op("Div", size, self.ints(_VALUES)), self.ints(1))
        tiled = self.op("Tile", self._tables[table], repeats)
        return self.op("Reshape", self.op("Slice", tiled, self.ints(0), size), shape)


def _distribution(write: _Writer, node: ir.Node) -> list[ir.Value]:
    if node.op_type.startswith("RandomNormal"):
        table, start, scale = NORMAL, attribute(node, "mean", 0.0), attribute(node, "scale", 1.0)
    else:
        table, start = UNIFORM, attribute(node, "low", 0.0)
        scale = attribute(node, "high", 1.0) - start
    like = input_at(node, 0)
    shape = write.ints(*attribute(node, "shape")) if like is None else write.op("Shape", like)
    scaled = write.op("Mul", write.drawn(table, shape), write.number(scale))
    return [write.typed(write.op("Add", scaled, write.number(start)), like.dtype if like else None)]


def _bernoulli(write: _Writer, node: ir.Node) -> list[ir.Value]:
    chance = required_input(node, 0)
    hit = write.op("Less", write.drawn(UNIFORM, write.op("Shape", chance)), write.floats(chance))
    return [write.typed(hit, chance.dtype)]


def _dropout(write: _Writer, node: ir.Node) -> list[ir.Value]:
    data, given = required_input(node, 0), input_at(node, 1)
    ratio = write.number(0.5) if given is None else write.floats(given)
    ratio = write.op("Mul", ratio, write.floats(required_input(node, 2)))
    kept = write.op("GreaterOrEqual", write.drawn(UNIFORM, write.op("Shape", data)), ratio)
    factors = write.op("Div", write.floats(kept), write.op("Sub", write.number(1), ratio))
    return [write.op("Mul", data, write.typed(factors, data.dtype)), kept]


def _multinomial(write: _Writer, node: ir.Node) -> list[ir.Value]:
    """The class with the highest sum of its logit and Gumbel noise."""
    logits = write.op("Unsqueeze", write.floats(required_input(node, 0)), write.ints(1))
    draws = write.ints(1, attribute(node, "sample_size", 1), 1)
    uniform = write.drawn(UNIFORM, write.op("Mul", write.op("Shape", logits), draws))
    scores = write.op("Sub", logits, write.op("Log", write.op("Neg", write.op("Log", uniform))))
    return [write.typed(write.op("ArgMax", scores, axis=2, keepdims=0), ir.DataType.INT32)]


_REPLACEMENTS: dict[str, Callable[[_Writer, ir.Node], list[ir.Value]]] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _distribution,
    "RandomNormalLike": _distribution,
    "RandomUniform": _distribution,
    "RandomUniformLike": _distribution,
}
