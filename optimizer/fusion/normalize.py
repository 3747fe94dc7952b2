"""Brings any model into the one form that the rules and the later stages expect."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from fusewright.optimizer.fusion.rewriter import detach
from fusewright.optimizer.fusion.rule import Draft, Pass
from fusewright.optimizer.graph.declared_shapes import Declarations, declarations_in
from fusewright.optimizer.graph.names import forget_declared_shape, name_uniquely, tidy
from fusewright.optimizer.graph.opset import MIN_OPSET, raise_opset
from fusewright.optimizer.graph.query import (
    every_node,
    is_unused,
    name_of,
    standard_opset,
    subgraphs_of,
)
from fusewright.optimizer.intake.external_data import set_folder
from fusewright.optimizer.workload.model import SourceModel

# Before this version, every initializer had to be listed as an input.
_IR_WITH_CONSTANTS = 4


def working_copy(source: SourceModel) -> ir.Model:
    """The model sorted and named, with only the outputs to keep. It shares the weights."""
    model = _sorted_copy(source)
    tidy(model)
    return model


def uploaded_shapes(source: SourceModel) -> Declarations:
    """Those that a working copy forgets, by its names."""
    model = _sorted_copy(source)
    name_uniquely(model)
    return declarations_in(model)


def _sorted_copy(source: SourceModel) -> ir.Model:
    try:
        model = source.model.clone()
    except (RuntimeError, ValueError):  # It is unsorted, or has sparse initializers.
        model = ir.load(source.path, "protobuf")
        set_folder(model, source.path.parent)
        _densify(model.graph, source.path)
        model.graph.sort()
        for function in model.functions.values():
            function.sort()
    if "ai.onnx" in model.opset_imports:
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
    for value in list(model.graph.outputs):
        if value.name not in source.outputs:
            model.graph.outputs.remove(value)
    return model


def _densify(graph: ir.Graph, path: Path) -> None:
    """onnx_ir skips sparse initializers, and the runtime would make them dense anyway."""
    read = {value.name: value for node in graph.all_nodes() for value in node.inputs if value}
    for sparse in onnx.load(path, "protobuf", load_external_data=False).graph.sparse_initializer:
        values, indices = (
            onnx.numpy_helper.to_array(tensor, str(path.parent))
            for tensor in (sparse.values, sparse.indices)
        )
        dense = np.zeros(sparse.dims, values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.flat[flat] = values
        if value := read.get(sparse.values.name):
            value.const_value = ir.tensor(dense)
            graph.register_initializer(value)


def _inline_functions(draft: Draft) -> list[str]:
    model = draft.model
    calls = [name_of(n) for n in model.graph.all_nodes() if n.op_identifier() in model.functions]
    if not model.functions:
        return []
    domains = {function.domain for function in model.functions.values()}
    for function in model.functions.values():
        # The runtime reads a body at the model's opset; the inliner wants them to say so.
        for domain in function.opset_imports.keys() & model.opset_imports.keys():
            function.opset_imports[domain] = model.opset_imports[domain]
    InlinePass()(model)
    model.functions.clear()
    for domain in domains - {"", *(node.domain for node in model.graph.all_nodes())}:
        model.opset_imports.pop(domain, None)
    tidy(model)
    return calls


def drop_unused_domains(model: ir.Model) -> None:
    """The runtime saves a model with all that it knows, at versions that older releases refuse."""
    for domain in model.opset_imports.keys() - {"", *(node.domain for node in every_node(model))}:
        del model.opset_imports[domain]


def _freeze_weights(draft: Draft) -> list[str]:
    model = draft.model
    inputs = list(model.graph.inputs)
    weights = [value for value in inputs if value.is_initializer()]
    model.graph.inputs.clear()
    model.graph.inputs.extend(value for value in inputs if not value.is_initializer())
    for value in weights:
        forget_declared_shape(value)
    model.ir_version = max(model.ir_version, _IR_WITH_CONSTANTS)
    return [name_of(value) for value in weights]


def _remove_dead_code(draft: Draft) -> list[str]:
    return _remove_dead_nodes(draft.model.graph)


def _remove_dead_nodes(graph: ir.Graph) -> list[str]:
    removed = []
    for node in reversed(graph):
        if all(map(is_unused, node.outputs)):
            removed.append(name_of(node))
            detach(node)
        else:
            for body in subgraphs_of(node):
                removed += _remove_dead_nodes(body)
    return removed


INLINE_FUNCTIONS = Pass("inline-functions", "Local functions inlined", _inline_functions)
FREEZE_WEIGHTS = Pass("freeze-weights", "Weights listed as inputs made constant", _freeze_weights)
DEAD_CODE = Pass("dead-code", "Nodes that no output needs removed", _remove_dead_code)


def _raise_to_minimum(draft: Draft) -> list[str]:
    opset = standard_opset(draft.model)
    if opset is None:
        draft.model.opset_imports[""] = MIN_OPSET
    if opset is None or opset >= MIN_OPSET:
        return []
    raise_opset(draft.model, MIN_OPSET)
    return [f"opset {opset}"]


RAISE_OPSET = Pass("raise-opset", f"Converted to opset {MIN_OPSET}", _raise_to_minimum)
