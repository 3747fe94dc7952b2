"""The tensors inside a model that are judged beside its outputs, since the outputs hide them.

A selection, such as NMS or TopK, hides how right its scores are, and one swapped row makes its
result look all wrong. A Softmax or a Sigmoid flattens the errors of every confident sample.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from fusewright.optimizer.graph.flow import (
    nodes_within,
    reached_from,
    reads_contents,
    values_read_by,
)
from fusewright.optimizer.graph.query import (
    attribute,
    is_constant,
    is_op,
    made_by,
    name_of,
    required_input,
)

_PRODUCT = re.compile("Conv|Gemm|MatMul|LSTM|GRU|RNN|Attention")
# The ops that select, and how many of their first inputs they select by.
_SELECTIONS = {"NonMaxSuppression": 2, "TopK": 1, "ArgMax": 1, "ArgMin": 1}
_THRESHOLDS = ("Compress", "NonZero")
_SATURATING = ("HardSigmoid", "Sigmoid", "Softmax", "Tanh")
_ARRANGING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
# What an exporter puts between the last activation and the output.
_PASSING_ON = (
    *_ARRANGING,
    *("Cast", "Clip", "Concat", "Gather", "ReduceMax", "ReduceMean", "Resize", "Slice", "Split"),
)
_ARITHMETIC = ("Add", "Div", "Mul", "Sub")


@dataclass(frozen=True)
class Selected:
    """An output that a selection leads to."""

    counts: dict[str, int]
    """The selections' own results, each with the axis on which its rows lie."""
    is_detected: bool
    """By NMS, so it holds rows even where it is padded or cut to a fixed size."""
    is_only_picked: bool
    """No layer follows the selection, so all of its error can be seen before that."""


@dataclass(frozen=True)
class InnerTensors:
    tensors: list[str] = field(default_factory=list)
    selected: dict[str, Selected] = field(default_factory=dict)
    """By output name."""

    @property
    def counts(self) -> list[str]:
        return [*dict.fromkeys(name for each in self.selected.values() for name in each.counts)]

    def shared_with(self, other: "InnerTensors") -> "InnerTensors":
        """For a model of other origin, whose names and whose last steps may differ."""
        selected = {n: replace(each, is_only_picked=False) for n, each in self.selected.items()}
        return InnerTensors([name for name in self.tensors if name in other.tensors], selected)


def find_inner_tensors(model: ir.Model) -> InnerTensors:
    graph = model.graph
    layers = [node for node in graph if any(map(_is_product, nodes_within(node)))]
    computed = reached_from(graph, _results(layers))
    selections = [node for node in graph if _selects(node, computed)]
    # Past the first selection, tensors are in the order that it chose.
    chosen = reached_from(graph, _results(selections), through=lambda node: True)
    scores = [v for node in selections for v in _scores(node, computed) if v not in chosen]
    after = {
        node: reached_from(graph, node.outputs, through=lambda node: True)
        for node in selections
        if not is_op(node, "ArgMax", "ArgMin")
    }
    reworked = reached_from(graph, (value for value in _results(layers) if value in chosen))
    selected = {
        name_of(output): Selected(
            dict(count for node in sources for count in _row_count(node)),
            is_detected=any(map(_suppresses, sources)),
            is_only_picked=output not in reworked,
        )
        for output in graph.outputs
        if (sources := [node for node, values in after.items() if output in values])
    }
    picked = [v for v in graph.outputs if v.name in selected and v not in reworked]
    sources_of_rows = [v for v in _picked_from(picked, chosen) if v in computed]
    ends = [*graph.outputs, *scores, *sources_of_rows]
    logits = [v for v in _before_saturation(ends) if not any(v in each for each in after.values())]
    found: dict[ir.Value, str] = {}
    for value in filter(_is_inner_float, (*scores, *sources_of_rows, *logits)):
        found.setdefault(_unarranged(value), name_of(value))
    return InnerTensors(list(found.values()), selected)


def _unarranged(value: ir.Value) -> ir.Value:
    """The same numbers in another layout need not be judged again."""
    while writer := made_by(value, *_ARRANGING):
        value = required_input(writer, 0)
    return value


def _is_product(node: ir.Node) -> bool:
    """Also in its quantized and fused forms."""
    return bool(_PRODUCT.search(node.op_type))


def _results(nodes: Iterable[ir.Node]) -> Iterator[ir.Value]:
    return (value for node in nodes for value in node.outputs)


def _suppresses(node: ir.Node) -> bool:
    """Exporters wrap NMS in an If for empty inputs, or in a Loop over classes or images."""
    return any(is_op(each, "NonMaxSuppression") for each in nodes_within(node))


def _selects(node: ir.Node, computed: set[ir.Value]) -> bool:
    """A threshold counts only on what a layer computed, and not on a mask that was fed."""
    is_threshold = is_op(node, *_THRESHOLDS) and node.inputs[-1] in computed
    return is_op(node, *_SELECTIONS) or is_threshold or _suppresses(node)


def _scores(selection: ir.Node, computed: set[ir.Value]) -> Iterator[ir.Value]:
    if is_op(selection, *_SELECTIONS):
        yield from filter(None, selection.inputs[: _SELECTIONS[selection.op_type]])
        return
    waiting = [value for value in values_read_by(selection) if value in computed]
    for value in waiting:
        writer = value.producer()
        if writer is None or (_is_inner_float(value) and not is_op(writer, "Cast")):
            yield value
        else:
            waiting += [v for v in values_read_by(writer) if v in computed and v not in waiting]


def _row_count(selection: ir.Node) -> Iterator[tuple[str, int]]:
    axes = {"NonMaxSuppression": 0, "NonZero": 1, "TopK": -1, "Compress": 0}
    if is_op(selection, *axes):
        axis = attribute(selection, "axis", axes[selection.op_type])
        yield name_of(selection.outputs[-1]), axis


def _picked_from(outputs: Iterable[ir.Value], chosen: set[ir.Value]) -> Iterator[ir.Value]:
    """What the rows of these outputs are taken from, such as the boxes beside a TopK's scores."""
    waiting = list(outputs)
    seen = set(waiting)
    for value in waiting:
        writer = value.producer()
        if value not in chosen:
            yield value
        elif writer is not None and reads_contents(writer):
            waiting += [each for each in values_read_by(writer) if each not in seen]
            seen.update(waiting)


def _before_saturation(ends: Iterable[ir.Value]) -> Iterator[ir.Value]:
    waiting = list(dict.fromkeys(ends))
    for value in waiting:
        writer = value.producer()
        if writer is None:
            continue
        operands = [each for each in writer.inputs if each is not None and not is_constant(each)]
        is_rescaled = is_op(writer, *_ARITHMETIC) and len(operands) == 1
        shared_out = _divided_by_its_sum(writer)
        if is_op(writer, *_SATURATING):
            yield from operands
        elif is_op(writer, "Exp") and (logarithm := made_by(writer.inputs[0], "LogSoftmax")):
            yield required_input(logarithm, 0)
        elif power := made_by(shared_out, "Exp"):  # A Softmax, spelled out.
            yield required_input(power, 0)
        elif shared_out is not None:
            waiting.append(shared_out)
        elif is_rescaled or is_op(writer, *_PASSING_ON) or writer.op_type == "ZipMap":
            data = operands if is_op(writer, "Concat") else operands[:1]
            waiting += [each for each in data if each not in waiting]


def _divided_by_its_sum(node: ir.Node) -> ir.Value | None:
    total = made_by(node.inputs[1], "ReduceSum") if is_op(node, "Div") else None
    return node.inputs[0] if total is not None and total.inputs[0] is node.inputs[0] else None


def _is_inner_float(value: ir.Value) -> bool:
    is_inner = not (is_constant(value) or value.is_graph_input() or value.is_graph_output())
    return is_inner and (value.dtype is None or value.dtype.is_floating_point())
