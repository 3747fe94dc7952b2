"""Weights that several nodes share, such as an embedding table that is also the last MatMul's.

The search sees each layer with weights of its own. The written model stores them once again.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.layers import Dense, EmbeddingTable, Layer, TransposedConvolution
from fusewright.optimizer.graph.mapped import array_of
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    is_constant,
    is_op,
    made_by,
    name_of,
)
from fusewright.optimizer.graph.unused import remove_unused

# Smaller constants cost few bytes, and float32 readers keep their exact values.
_FEWEST_WEIGHTS = 1024
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_LEVELS = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT4)


def untied(model: ir.Model) -> ir.Model:
    """A copy in which a product with a transposed constant has constant weights, so is a layer."""
    model = model.clone()
    editor = Editor(model)
    for node in model.graph.all_nodes():
        turn = made_by(node.inputs[1], "Transpose") if is_op(node, "Gemm", "MatMul") else None
        source = turn.inputs[0] if turn and attribute(turn, "perm", (1, 0))[0] == 1 else None
        tensor = ir.convenience.get_const_tensor(source) if source and is_constant(source) else None
        if tensor is not None and len(tensor.shape) == 2 and tensor.dtype == ir.DataType.FLOAT:
            shape = ir.Shape(tensor.shape.numpy()[::-1])
            view = ir.LazyTensor(partial(_transposed, tensor), tensor.dtype, shape)
            node.replace_input_with(1, editor.initializer(view, f"{node.name}/untied"))
    remove_unused(model)
    return model.clone()


def _transposed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.Tensor(array_of(tensor).T)


def find_sharers(layers: Iterable[Layer]) -> dict[str, tuple[Layer, ...]]:
    """By name, all layers that have its weights, itself included. Products come before tables."""
    alike: dict[Hashable, list[list[Layer]]] = defaultdict(list)
    for layer in sorted(layers, key=lambda each: isinstance(each, EmbeddingTable)):
        is_matrix = isinstance(layer, Dense | EmbeddingTable)
        kind = None if is_matrix else (layer.node.op_type, layer.shape, layer.groups)
        phases = layer.phases if isinstance(layer, TransposedConvolution) else None
        groups = alike[kind, phases, layer.channels, layer.alpha, _fingerprint(layer.weights)]
        if same := next((each for each in groups if _have_equal_weights(each[0], layer)), None):
            same.append(layer)
        else:
            groups.append([layer])
    groups = [group for each in alike.values() for group in each]
    return {layer.name: tuple(group) for group in groups for layer in group}


def _have_equal_weights(one: Layer, other: Layer) -> bool:
    return np.array_equal(one.by_channel(), other.by_channel())


def with_twins_joined(
    layers: Mapping[str, Layer],
    sharers: Mapping[str, tuple[Layer, ...]],
    rank: Callable[[Layer], float],
) -> dict[str, Layer]:
    """Layers of one kind that share their weights within one If or loop count as one layer.

    Only one branch may be timed, and different forms would each need a copy of the weights. The
    first with the highest rank stands for them all.
    """
    joined = {}
    for name, layer in layers.items():
        twins = [
            other
            for other in sharers[name]
            if layer.within and other.within[:1] == layer.within[:1] and type(other) is type(layer)
        ]
        if max(twins, key=rank, default=layer) is layer:
            joined[name] = replace(layer, twins=tuple(each for each in twins if each is not layer))
    return joined


def store_once(model: ir.Model) -> ir.Model:
    """Of equal weights the narrowest copy stays. The others are cast or transposed from it.

    The runtime folds those steps when it loads the model.
    """
    editor, start = Editor(model), model.graph[0]
    stored: dict[Hashable, list[ir.Value]] = defaultdict(list)
    values = [v for graph in model.graphs() for v in graph.initializers.values() if _may_share(v)]
    for value in sorted(values, key=lambda v: (v.dtype != ir.DataType.FLOAT16, not _is_levels(v))):
        array = _array(value)
        alike = stored[array.dtype.kind, _fingerprint(array)]
        # A runtime needs the operands of a DequantizeLinear as they are.
        is_fixed = any(is_op(reader, "DequantizeLinear") for reader in value.consumers())
        sources = [each for each in alike if not is_fixed or each.dtype == value.dtype]
        same = next((each for each in sources if _rounds_to(array, _array(each))), None)
        may_turn = () if is_fixed else sources
        source = same or next((v for v in may_turn if _rounds_to(array.T, _array(v))), None)
        if source is None or (array.ndim < 2 and source.dtype != value.dtype):
            alike.append(value)
            continue
        if source.graph is not model.graph:
            model.graph.register_initializer(_taken_out(source))
        emit = editor.ahead_of(start, f"{name_of(value)}/shared")
        if value.dtype is not None and source.dtype != value.dtype:
            source = emit("Cast", source, to=value.dtype.value)
        value.replace_all_uses_with(source if same else emit("Transpose", source))
        _taken_out(value)
    return model


def _may_share(value: ir.Value) -> bool:
    tensor = value.const_value
    if tensor is None or value.is_graph_input() or value.is_graph_output():
        return False
    if value.dtype in _LEVELS:
        return len(tensor.shape) > 1 and tensor.size > 0
    if len(tensor.shape) == 1 and any(is_op(x, "DequantizeLinear") for x in value.consumers()):
        return False  # The runtime fuses no DequantizeLinear whose scales a table reads too.
    return value.dtype in _FLOATS and tensor.size >= _FEWEST_WEIGHTS


def _is_levels(value: ir.Value) -> bool:
    """Lowering takes only integer weights that are stored as the product reads them."""
    return any(is_op(reader, "DequantizeLinear", "MatMulInteger") for reader in value.consumers())


def _array(value: ir.Value) -> NDArray[Any]:
    return np.asarray(constant_of(value))


def _taken_out(value: ir.Value) -> ir.Value:
    assert isinstance(value.graph, ir.Graph)
    return value.graph.initializers.pop(name_of(value))


@np.errstate(over="ignore")
def _fingerprint(array: NDArray[Any]) -> Hashable:
    """The same for its transpose, and for its float16 copy."""
    corners = np.array([array.flat[0], array.flat[array.size - 1]])
    return tuple(sorted(array.shape)), corners.astype(np.float16).tobytes()


@np.errstate(over="ignore")
def _rounds_to(array: NDArray[Any], stored: NDArray[Any]) -> bool:
    # The first row tells most pairs apart at once.
    return array.shape == stored.shape and all(
        np.array_equal(array[rows].astype(stored.dtype, copy=False), stored[rows])
        for rows in (slice(1), slice(None))
    )
