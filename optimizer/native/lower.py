"""Rewrites a Q/DQ graph to use the native ops. What cannot be lowered stays as it is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass, ShapeInferencePass

from optimizer.graph.editor import Editor
from optimizer.graph.query import is_op, name_of
from optimizer.native import ops
from optimizer.native.definitions import native_node
from optimizer.native.epilogue import find_epilogue
from optimizer.native.layout import Layout
from optimizer.native.pooling import is_int8_pool, read_pool
from optimizer.native.products import is_int8_layer, read_product
from optimizer.native.quantized import (
    NotLowerableError,
    activation_behind,
    make_activations_unsigned,
)
from optimizer.report import Declined


@dataclass(frozen=True)
class Lowering:
    model: ir.Model
    layers: tuple[str, ...]
    """The Conv, Gemm and MatMul nodes that were lowered. Their native nodes keep these names."""
    declined: tuple[Declined, ...]


def lower(model: ir.Model, skip: Collection[str] = ()) -> Lowering:
    """Lower a copy of the model, but for the nodes named in `skip`."""
    model = model.clone()
    _infer_inner_shapes(model)
    candidates = [node for node in model.graph.all_nodes() if is_int8_layer(node)]
    rewriter = _Rewriter(model, skip)
    make_activations_unsigned(rewriter.editor)
    # From the end, so that an Add of two layers goes to the later one, which has both at hand.
    lowered = [name_of(node) for node in reversed(candidates) if rewriter.lower_layer(node)]
    rewriter.declined.reverse()
    for node in list(model.graph):
        if is_int8_pool(node):
            rewriter.lower_pool(node)
        elif is_op(node, "Concat"):
            rewriter.lower_concat(node)
    rewriter.layout.join_runs(skip)
    RemoveUnusedNodesPass()(model)
    in_use = {name_of(node) for node in ops.native_nodes(model)}
    layers = tuple(name for name in reversed(lowered) if name in in_use)
    return Lowering(model, layers, tuple(rewriter.declined))


class _Rewriter:
    def __init__(self, model: ir.Model, skip: Collection[str]) -> None:
        self.editor = Editor(model)
        self.layout = Layout(self.editor)
        self.declined: list[Declined] = []
        self._graph = model.graph
        self._skip = skip

    def lower_layer(self, node: ir.Node) -> bool:
        try:
            self._check_wanted(node)
            self._replace_layer(node)
        except NotLowerableError as reason:
            self.declined.append(Declined(node=name_of(node), reason=str(reason)))
            return False
        return True

    def lower_pool(self, node: ir.Node) -> None:
        """Only to carry on a run of native layers, which saves two changes of layout."""
        source = activation_behind(node.inputs[0])
        if source is None or not self.layout.is_native(source.levels):
            return
        try:
            self._check_wanted(node)
            pool = read_pool(node)
        except NotLowerableError as reason:
            self.declined.append(Declined(node=name_of(node), reason=str(reason)))
            return
        inputs = [self.layout.enter(pool.input, pool.quantize)]
        native = native_node(
            self.editor, pool.op_type, inputs, name_of(node), pool.attributes, node.op_type
        )
        pool.quantize.prepend(native)
        self._replace([node, pool.quantize], self.layout.leave(native))

    def lower_concat(self, node: ir.Node) -> None:
        if carried := self.layout.carry_through_concat(node):
            self._replace(*carried)

    def _check_wanted(self, node: ir.Node) -> None:
        if name_of(node) in self._skip:
            raise NotLowerableError("its kernel was ruled out")
        if node.graph is not self._graph:
            raise NotLowerableError("it is inside a subgraph")

    def _replace_layer(self, node: ir.Node) -> None:
        product = read_product(node)
        epilogue = find_epilogue(node, product)
        name, last = name_of(node), epilogue.nodes[-1]
        steps = epilogue.kernel_steps()
        scale, bias = product.scale / epilogue.unit, epilogue.bias / epilogue.unit
        _check_fit_float32(scale, bias, *(np.array(step.arguments) for step in steps))

        is_conv = product.op_type == ops.CONV
        source, *operands = (
            self.layout.enter(value, last) if is_conv else value
            for value in (product.input.levels, epilogue.operand)
            if value is not None
        )
        constants = [
            product.weights.stored
            or self.editor.constant(product.weights.levels, f"{name}_weights"),
            self.editor.constant(scale.astype(np.float32), f"{name}_scale"),
            self.editor.constant(bias.astype(np.float32), f"{name}_bias"),
        ]
        op_type, attributes = product.op_type, product.attributes | ops.step_attributes(steps)
        if epilogue.output_grid:
            attributes["output_zero_point"] = epilogue.output_grid.zero_point
        else:
            op_type += ops.TO_FLOAT
        inputs = [source, *constants, *operands]
        native = native_node(self.editor, op_type, inputs, name, attributes, epilogue.label)
        last.prepend(native)
        self._replace(epilogue.nodes, self.layout.leave(native) if is_conv else native.outputs[0])

    def _replace(self, nodes: Sequence[ir.Node], result: ir.Value) -> None:
        """The result takes over the last node's output, with its name."""
        old = nodes[-1].outputs[0]
        result.name, result.shape = old.name, old.shape
        result.doc_string = old.doc_string
        result.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        self._graph.remove(nodes, safe=True)


def _infer_inner_shapes(model: ir.Model) -> None:
    """Lowering needs ranks, and the runtime cannot infer a shape through our ops."""
    declared = [(output, output.shape) for output in model.graph.outputs]
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    for output, shape in declared:
        output.shape = shape


def _check_fit_float32(*arrays: NDArray[np.float64]) -> None:
    if not all((np.abs(array) <= np.finfo(np.float32).max).all() for array in arrays):
        raise NotLowerableError("its scales or its bias do not fit in float32")
