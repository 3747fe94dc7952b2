"""A graph as a reader wants it: the steps that compute, each with its precision.

Left out are weights and all that is computed from them alone. Conversions (Q/DQ pairs, Casts to
and from float16, and the scaling around an integer product or lookup) become part of the step that
they serve. Subgraphs stay closed.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import onnx_ir as ir

from fusewright.optimizer.graph.flow import values_read_by
from fusewright.optimizer.graph.layers import INTEGER_LAYER_OPS, LAYER_OPS, Recurrent
from fusewright.optimizer.graph.query import attribute, is_op, made_by, name_of
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.catalogue import find_op

# By what they compute.
_INTEGER_LAYERS = INTEGER_LAYER_OPS | {
    "DynamicQuantizeLSTM": "LSTM",
    "DynamicQuantizeMatMul": "MatMul",
    "MatMulIntegerToFloat": "MatMul",
    "MatMulNBits": "MatMul",
    "QGemm": "Gemm",
}
_CONVERSIONS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", ops.QUANTIZE}
_FOUR_BITS = (ir.DataType.INT4, ir.DataType.UINT4)
_FULL_AND_HALF = {ir.DataType.FLOAT, ir.DataType.FLOAT16}


@dataclass(eq=False)
class Operation:
    name: str
    ops: list[str]
    role: Literal["input", "op", "layer", "output"]
    inputs: list["Operation"]
    precision: str | None = None
    shape: str | None = None
    results: list[str] = field(default_factory=list)
    """The names of its tensors, with the final one last."""
    is_native: bool = False
    has_constant: bool = False


def find_steps(
    model: ir.Model, layer_behind: Callable[[ir.Node], str | None], grus: Collection[str] = ()
) -> list[Operation]:
    """In an order that can run. `layer_behind` names the layer that a node only serves."""
    graph = model.graph
    steps = [
        Operation(_text(value), ["input"], "input", [], None, _shape(value), [name_of(value)])
        for value in graph.inputs
        if value.name not in graph.initializers
    ]
    by_name = {step.name: step for step in steps}
    origin = {value: by_name[name] for value in graph.inputs if (name := value.name) in by_name}
    spelled_out: dict[str, Operation] = {}
    for node in _in_order(graph):
        read = list(
            dict.fromkeys(origin[value] for value in values_read_by(node) if value in origin)
        )
        if not read:
            continue
        layer = layer_behind(node)
        # A quantized table or GRU is spelled out in many nodes.
        if layer and layer not in spelled_out and (layer in grus or is_op(node, "Gather")):
            step = _step(node, read, has_constant=True)
            spelled_out[layer] = replace(step, ops=["GRU"], role="layer") if layer in grus else step
            steps.append(spelled_out[layer])
        served = _served(read) if layer or _only_converts(node) else None
        if layer in spelled_out:
            served = spelled_out[layer]
            served.inputs += [each for each in read if each not in (served, *served.inputs)]
        elif served is None or _is_layer(node):
            served = _step(node, read, any(v is not None and v not in origin for v in node.inputs))
            steps.append(served)
        elif is_op(node, "Add") and served.role == "layer":
            served.ops.append("Add")  # The bias, which the quantizer adds anew.
        served.results += map(name_of, node.outputs)
        origin.update(dict.fromkeys(node.outputs, served))
    for value in graph.outputs:
        read = [origin[value]] if value in origin else []
        steps.append(Operation(_text(value), ["output"], "output", read, None, _shape(value)))
    return steps


def readers_of_steps(steps: Sequence[Operation]) -> dict[Operation, list[Operation]]:
    readers: dict[Operation, list[Operation]] = defaultdict(list)
    for step in steps:
        for source in step.inputs:
            readers[source].append(step)
    return readers


def _in_order(graph: ir.Graph) -> Iterator[ir.Node]:
    """The runtime accepts nodes in any order, and the user's model is not ours to sort."""
    done: set[ir.Node] = set()
    for first in graph:
        stack = [(first, False)]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                yield node
            elif node not in done:
                done.add(node)
                stack.append((node, True))
                producers = (value.producer() for value in values_read_by(node))
                stack += [(p, False) for p in producers if p is not None]


def _served(read: list[Operation]) -> Operation | None:
    """A rescaling reads a product, and a scale that came from the product's own input."""
    return next((one for one in read if all(s is one or s in one.inputs for s in read)), None)


def _only_converts(node: ir.Node) -> bool:
    if ops.base_op(node) in _CONVERSIONS:
        return True
    if is_op(node, "Cast"):
        source = node.inputs[0]
        return _is_integer_product(source) or (
            source is not None and {source.dtype, attribute(node, "to")} == _FULL_AND_HALF
        )
    return is_op(node, "Mul") and any(
        made_by(value, "DynamicQuantizeLinear")
        or ((cast := made_by(value, "Cast")) and _is_integer_product(cast.inputs[0]))
        for value in node.inputs
    )


def _is_integer_product(value: ir.Value | None) -> bool:
    return made_by(value, "MatMulInteger", "ConvInteger") is not None


def _is_layer(node: ir.Node) -> bool:
    if node.domain == ops.DOMAIN and (op := find_op(node.op_type)):
        return op.is_layer
    return node.op_type in (*LAYER_OPS, *Recurrent.op_types, *_INTEGER_LAYERS)


def _step(node: ir.Node, read: list[Operation], has_constant: bool) -> Operation:
    is_native = node.domain == ops.DOMAIN
    label = node.metadata_props.get(ops.FUSED_OPS_KEY) if is_native else None
    result = node.outputs[0] if node.outputs else None
    return Operation(
        name=_text(node) or (_text(result) if result else ""),
        ops=label.split("+") if label else [_INTEGER_LAYERS.get(node.op_type, node.op_type)],
        role="layer" if _is_layer(node) else "op",
        inputs=read,
        precision=_precision(node),
        shape=_shape(result) if result else None,
        is_native=is_native,
        has_constant=has_constant,
    )


def _precision(node: ir.Node) -> str | None:
    if node.op_type == "MatMulNBits":
        return f"int{attribute(node, 'bits', 4)}"
    if node.op_type in _INTEGER_LAYERS or node.op_type.startswith("QLinear"):
        return "int8"
    if node.domain == ops.DOMAIN and ops.base_op(node) in ops.BLOCKWISE:
        return f"int{min(attribute(node, 'bits'))}"
    if node.domain == ops.DOMAIN and attribute(node, "algorithm") == ops.INT16:
        return "int8" if ops.base_op(node) in ops.RECURRENT else "int16"
    if node.domain == ops.DOMAIN:
        return "fp32" if (op := find_op(node.op_type)) and not op.is_exact else "int8"
    restored = [made_by(value, "DequantizeLinear") for value in node.inputs]
    if _is_layer(node) and len(restored) > 1 and (weights := restored[1]):
        if weights.inputs[0] is not None and weights.inputs[0].dtype in _FOUR_BITS:
            return "int4"
        return "int8" if restored[0] else "int8-weights"
    if not _is_layer(node) and any(restored) and _is_quantized_next(node):
        return "int8"
    values = (*node.inputs, *node.outputs)
    return "fp16" if any(v is not None and v.dtype == ir.DataType.FLOAT16 for v in values) else None


def _is_quantized_next(node: ir.Node) -> bool:
    readers = [reader for value in node.outputs for reader in value.consumers()]
    if len(readers) == 1 and is_op(readers[0], "Relu", "Clip"):
        readers = list(readers[0].outputs[0].consumers())
    return bool(readers) and all(is_op(reader, "QuantizeLinear") for reader in readers)


def _text(item: ir.Node | ir.Value) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    name: str | bytes = name_of(item)
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def _shape(value: ir.Value) -> str | None:
    if value.shape is None:
        return None
    sizes = (str(size if isinstance(size, int) else size.value or "?") for size in value.shape)
    # Shape inference makes up names for the sizes that it does not know.
    return "[" + ", ".join("?" if size.startswith("unk__") else size[:16] for size in sizes) + "]"
