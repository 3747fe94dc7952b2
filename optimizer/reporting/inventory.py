"""Every weight of a model and the layers that use it, whether or not they can be quantized.

It reads shapes and types, never the data. A weight is followed through whatever is computed from
constants alone, such as a Transpose or a DequantizeLinear, and into bodies and functions.
A call of one of our kernels is one layer, whatever its definition spells out.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import get_args

import onnx_ir as ir

from fusewright.optimizer.graph.layers import SHORTEST_EMBEDDING, kind_of
from fusewright.optimizer.graph.query import (
    attribute,
    has_body,
    is_op,
    made_by,
    name_of,
    subgraphs_of,
)
from fusewright.optimizer.graph.randomness import is_random
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.catalogue import find_op
from fusewright.optimizer.quantization.dense import INT8_ACCURACY
from fusewright.optimizer.quantization.recurrent import STEP
from fusewright.optimizer.report import Precision
from fusewright.optimizer.reporting.render.precisions import family

# By a pattern of op types, the inputs that may be weights. The first match counts.
_WEIGHT_INPUTS = {
    "^(QLinear(Conv|MatMul)|QGemm)": (0, 3),
    "(LSTM|GRU|RNN)$": (1, 2),
    "Conv|MatMul|Gemm": (0, 1),
}
_INTEGER_OP = re.compile("^Q[A-Z]|Integer")
_CLASSICAL_OP = re.compile("^(Linear|SVM|TreeEnsemble)")
_PRECISIONS = {
    "FLOAT": "fp32",
    "FLOAT16": "fp16",
    "BFLOAT16": "bf16",
    "DOUBLE": "fp64",
    "FLOAT8": "fp8",
    "FLOAT4": "fp4",
    **{f"{sign}INT{bits}": f"int{bits}" for sign in ("", "U") for bits in (2, 4, 8, 16)},
}


@dataclass(frozen=True, eq=False)
class Stored:
    """One tensor in the file."""

    shape: tuple[int, ...]
    size: int
    nbytes: int
    dtype: ir.DataType


@dataclass(frozen=True)
class WeightedNode:
    node: ir.Node
    precision: str
    stored: frozenset[Stored]
    """With its bias, scales and zero points."""
    within: ir.Node | None
    """The If, Loop, Scan or function call of the main graph that holds it."""
    weights: int = 0
    """The values in its largest tensor, as they are stored."""

    @property
    def products(self) -> int:
        """One kernel of ours may compute several layers."""
        return len(attribute(self.node, "bits")) if _is_blockwise_kernel(self.node) else 1

    @property
    def is_table(self) -> bool:
        return self.node.op_type.startswith("Gather")


@dataclass(frozen=True)
class _Constant:
    """A value that the model's inputs have no part in."""

    main: Stored
    dtype: ir.DataType
    """That of `main`, unless a QuantizeLinear has rounded it since."""
    stored: frozenset[Stored]


_Scope = dict[ir.Value, _Constant | None]


@dataclass
class Inventory:
    layers: dict[str, WeightedNode] = field(default_factory=dict)
    stored: set[Stored] = field(default_factory=set)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.stored)

    @property
    def precisions(self) -> dict[str, str]:
        return {name: layer.precision for name, layer in self.layers.items()}

    def bytes_by_layer(self, order: Iterable[str]) -> dict[str, int]:
        """What several layers share counts for the first of them in `order`."""
        seen: set[Stored] = set()
        sizes = {}
        for name in order:
            sizes[name] = sum(each.nbytes for each in self.layers[name].stored - seen)
            seen |= self.layers[name].stored
        return sizes


def take_inventory(model: ir.Model, known: Collection[str] = ()) -> Inventory:
    """The model's nodes must be sorted. `known` names the layers of the model that it came from."""
    walk = _Walk(model)
    walk.visit(model.graph, {}, None, "")
    layers: dict[str, WeightedNode] = {}
    for name, layer in walk.found.layers.items():
        # The quantizer names the nodes that it adds after the layer that they serve.
        stem = name.rpartition("/")[0].removesuffix(f"/{STEP}")
        owner = stem if stem in known and name not in known else name
        first = layers.get(owner, layer)
        layers[owner] = replace(first, stored=first.stored | layer.stored)
    return Inventory(layers, walk.found.stored)


def layer_in_name(name: str, layers: Collection[str]) -> str | None:
    """The layer that a quantizer named this node after, as in `fc/quantize` or `fc_quant`."""
    stems = [name[: found.start()] for found in re.finditer("/|_(?=[A-Za-z])", name)]
    return next((stem for stem in reversed(stems) if stem in layers), None)


def overall_precision(precisions: Iterable[str]) -> Precision:
    """Of a model whose layers have these."""
    families = set(map(family, precisions)) or {"fp32"}
    return next((name for name in get_args(Precision) if families == {name}), "mixed")


class _Walk:
    def __init__(self, model: ir.Model) -> None:
        self.found = Inventory()
        self._functions = model.functions
        self._stored: dict[object, Stored] = {}

    def visit(self, graph: ir.Graph, scope: _Scope, within: ir.Node | None, prefix: str) -> None:
        for value in graph.initializers.values():
            if value.const_value is not None:
                scope[value] = self._constant(value, value.const_value)
        for node in graph:
            operands = [None if value is None else scope.get(value) for value in node.inputs]
            constants = [each for each in operands if each]
            is_fixed = len(constants) == sum(value is not None for value in node.inputs)
            if is_op(node, "Constant"):
                scope[node.outputs[0]] = self._literal(node)
            elif node.domain != ops.DOMAIN and (function := self._function_of(node)):
                inner = dict(zip(function.inputs, operands, strict=False))
                self.visit(function.graph, inner, within or node, f"{prefix}{name_of(node)}/")
                scope.update(zip(node.outputs, map(inner.get, function.outputs), strict=False))
            elif has_body(node):
                for body in subgraphs_of(node):
                    scope.update(_handed_in(node, body, operands))
                    self.visit(body, scope, within or node, prefix)
            elif constants and is_fixed and not is_random(node):
                scope.update(dict.fromkeys(node.outputs, _derived(node, operands, constants)))
            elif weights := _weights_of(node, operands) or self._coefficients(node):
                stored = weights.stored.union(*(each.stored for each in constants))
                precision = _precision(node, weights)
                layer = WeightedNode(node, precision, stored, within, weights.main.size)
                self.found.layers[self._unused(prefix + (node.name or node.op_type))] = layer

    def _function_of(self, node: ir.Node) -> ir.Function | None:
        return self._functions.get(node.op_identifier())

    def _unused(self, name: str) -> str:
        is_taken = name in self.found.layers
        return f"{name} #{len(self.found.layers) + 1}" if is_taken else name

    def _literal(self, node: ir.Node) -> _Constant | None:
        if "sparse_value" in node.attributes or any(a.is_ref() for a in node.attributes.values()):
            return None
        tensor = ir.convenience.get_const_tensor(node.outputs[0])
        return None if tensor is None else self._constant(node, tensor)

    def _coefficients(self, node: ir.Node) -> _Constant | None:
        """Linear models, SVMs and trees keep theirs in attributes."""
        if node.domain != "ai.onnx.ml" or not _CLASSICAL_OP.match(node.op_type):
            return None
        lists = (a.value for a in node.attributes.values() if a.type == ir.AttributeType.FLOATS)
        size = sum(map(len, lists))
        return self._register(node, Stored((size,), size, 4 * size, ir.DataType.FLOAT))

    def _constant(self, key: object, tensor: ir.TensorProtocol) -> _Constant:
        nbytes = 0 if tensor.dtype == ir.DataType.STRING else tensor.nbytes
        return self._register(
            key, Stored((*tensor.shape.numpy(),), tensor.size, nbytes, tensor.dtype)
        )

    def _register(self, key: object, stored: Stored) -> _Constant:
        """A function's constant is stored once, however often it is called."""
        stored = self._stored.setdefault(key, stored)
        self.found.stored.add(stored)
        return _Constant(stored, stored.dtype, frozenset([stored]))


def _handed_in(
    node: ir.Node, body: ir.Graph, operands: list[_Constant | None]
) -> Iterator[tuple[ir.Value, _Constant | None]]:
    """The constants that a Scan slices, and those that it or a Loop carries along unchanged."""
    first_scanned = len(operands) - attribute(node, "num_scan_inputs", 0)
    carried = {copy.inputs[0] if (copy := made_by(v, "Identity")) else v for v in body.outputs}
    for index, (value, operand) in enumerate(zip(body.inputs, operands, strict=False)):
        yield value, operand if index >= first_scanned or value in carried else None


def _derived(
    node: ir.Node, operands: list[_Constant | None], constants: list[_Constant]
) -> _Constant:
    """The data decides its type, not the indices or shapes beside it."""
    data = max(constants, key=lambda each: (_type_name(each.dtype) is not None, each.main.size))
    data = replace(data, stored=frozenset().union(*(each.stored for each in constants)))
    if node.op_type != "QuantizeLinear":
        return data
    zero_point = operands[2] if len(operands) > 2 else None
    named = ir.DataType(attribute(node, "output_dtype") or ir.DataType.UINT8)
    return replace(data, dtype=zero_point.dtype if zero_point else named)


def _weights_of(node: ir.Node, operands: list[_Constant | None]) -> _Constant | None:
    numbers = {at: each for at, each in enumerate(operands) if each and _type_name(each.dtype)}
    return max(_candidates(node, numbers), key=lambda each: each.main.size, default=None)


def _candidates(node: ir.Node, numbers: Mapping[int, _Constant]) -> list[_Constant]:
    if node.domain == ops.DOMAIN and (op := find_op(node.op_type)) and op.is_layer:
        return [*numbers.values()]
    for pattern, positions in _WEIGHT_INPUTS.items():
        if re.search(pattern, node.op_type):
            return [numbers[at] for at in positions if at in numbers]
    if (kind := kind_of(node)) and kind.weights_index in numbers:
        return [numbers[kind.weights_index]]
    if node.op_type.startswith("Gather"):
        shape = numbers[0].main.shape if 0 in numbers else ()
        return [numbers[0]] if len(shape) > 1 and shape[-1] >= SHORTEST_EMBEDDING else []
    if is_op(node, node.op_type) and not is_op(node, "Einsum"):
        return []
    # Of any other op from outside the standard, a matrix is taken for its weights.
    return [each for each in numbers.values() if sum(size > 1 for size in each.main.shape) > 1]


def _type_name(dtype: ir.DataType) -> str | None:
    """None for the types of indices, shapes and text."""
    return _PRECISIONS.get(re.sub(r"E\dM\d.*", "", dtype.name))


def _is_blockwise_kernel(node: ir.Node) -> bool:
    return node.domain == ops.DOMAIN and ops.base_op(node) in ops.BLOCKWISE


def _precision(node: ir.Node, weights: _Constant) -> str:
    name = _type_name(weights.dtype) or "fp32"
    if node.op_type in ("MatMulNBits", "GatherBlockQuantized", "MatMulBnb4") and name == "int8":
        name = f"int{attribute(node, 'bits', 4)}"  # They pack their weights into bytes.
    if _is_blockwise_kernel(node):
        return "int4" if min(attribute(node, "bits")) == 4 else "int8-blockwise"
    if node.domain == ops.DOMAIN and attribute(node, "algorithm") == ops.INT16 and name == "fp32":
        return "int16"
    if name != "int8":
        return name
    if node.domain == ops.DOMAIN:
        return "int8-per-token" if ops.base_op(node) == ops.DYNAMIC_MATMUL else "int8"
    if node.op_type == "MatMulNBits" and attribute(node, "accuracy_level") == INT8_ACCURACY:
        return "int8-blockwise"
    writers = [value.producer() for value in node.inputs[:1] if value is not None]
    restorer = next((each for each in writers if each and each.op_type == "DequantizeLinear"), None)
    if node.op_type.startswith("DynamicQuantize") or any(
        made_by(value, "DynamicQuantizeLinear") for value in (restorer or node).inputs
    ):
        return "int8-dynamic"
    is_table = node.op_type.startswith("Gather")
    return (
        "int8"
        if _INTEGER_OP.search(node.op_type) or (restorer and not is_table)
        else "int8-weights"
    )
