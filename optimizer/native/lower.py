"""Rewrites a graph to use the native ops. What cannot be lowered stays as it is."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.inference import infer_inner_shapes
from fusewright.optimizer.graph.layers import is_int8_layer
from fusewright.optimizer.graph.qdq import DEQUANTIZE, declare_both_ends, make_activations_unsigned
from fusewright.optimizer.graph.query import is_constant, is_op, name_of
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.channels_last import to_channels_last
from fusewright.optimizer.native.definitions import native_node
from fusewright.optimizer.native.dynamic import is_dynamic_layer, read_dynamic_product
from fusewright.optimizer.native.elementwise import read_elementwise
from fusewright.optimizer.native.epilogue import Epilogue, longest
from fusewright.optimizer.native.images import is_int8_pool, read_float_mean, read_pool, read_resize
from fusewright.optimizer.native.layout import Layout
from fusewright.optimizer.native.match import Match
from fusewright.optimizer.native.products import (
    Product,
    is_float_conv,
    read_float_conv,
    read_product,
)
from fusewright.optimizer.native.transformer import read_attention, read_layer_norm
from fusewright.optimizer.report import Declined

RULED_OUT = "its kernel was ruled out"


@dataclass(frozen=True)
class Lowering:
    model: ir.Model
    layers: tuple[str, ...]
    """The Conv, Gemm and MatMul nodes that were lowered. Their native nodes keep these names."""
    declined: tuple[Declined, ...]


def lower(model: ir.Model, skip: Collection[str] = (), winograd: Collection[str] = ()) -> Lowering:
    """Lower a copy of the model, but for the nodes named in `skip`."""
    model = model.clone()
    infer_inner_shapes(model)
    candidates = [n for n in model.graph.all_nodes() if is_int8_layer(n) or is_float_conv(n)]
    rewriter = _Rewriter(model, skip, winograd)
    make_activations_unsigned(rewriter.editor)
    declare_both_ends(model.graph)
    # From the end, so that an Add of two layers goes to the later one, which has both at hand.
    lowered = [name_of(node) for node in reversed(candidates) if rewriter.lower_layer(node)]
    rewriter.declined.reverse()
    for node in list(model.graph) if lowered else ():
        if node.graph is not None:
            rewriter.lower_other(node)
    rewriter.layout.join_runs(skip)
    RemoveUnusedNodesPass()(model)
    in_use = {name_of(node) for node in ops.native_nodes(model)}
    layers = tuple(name for name in reversed(lowered) if name in in_use)
    return Lowering(model, layers, tuple(rewriter.declined))


class _Rewriter:
    def __init__(self, model: ir.Model, skip: Collection[str], winograd: Collection[str]) -> None:
        self.editor = Editor(model)
        self.layout = Layout(self.editor)
        self.declined: list[Declined] = []
        self._graph = model.graph
        self._skip = skip
        self._winograd = winograd
        self._own = set(model.graph)

    def lower_layer(self, node: ir.Node) -> bool:
        try:
            if node.graph is not self._graph:
                raise DeclinedError("it is inside a subgraph")
            self._check_wanted(node)
            self._replace_layer(name_of(node), _read_layer(node))
        except DeclinedError as reason:
            self.declined.append(Declined(node=name_of(node), reason=str(reason)))
            return False
        return True

    def lower_other(self, node: ir.Node) -> None:
        """An op on images is only taken to carry on a run, which saves two changes of layout."""
        if node not in self._own or is_op(node, DEQUANTIZE):
            return
        try:
            if self._replace_weightless(node):
                return
        except DeclinedError as reason:
            self.declined.append(Declined(node=name_of(node), reason=str(reason)))
        if carried := to_channels_last(node, self.editor, self.layout):
            copy, quantizers = carried
            replaced = [each.outputs[0] for each in quantizers] or node.outputs
            for old, new in zip(replaced, copy.outputs, strict=True):
                _hand_over(old, self.layout.leave(new, copy, old.shape))
            self._graph.remove([node, *quantizers], safe=True)

    def _check_wanted(self, node: ir.Node) -> None:
        if name_of(node) in self._skip:
            raise DeclinedError(RULED_OUT)

    def _replace_layer(self, name: str, product: Product) -> None:
        if is_constant(product.input):
            raise DeclinedError("its input is a constant")
        output = product.nodes[-1].outputs[0]
        bare = Epilogue(product.nodes, output, product.scale, product.bias, product.on_images)
        epilogue = longest(bare, self.layout.is_only_entered) or bare
        wish = {"algorithm": ops.WINOGRAD} if product.op_type == ops.CONV else {}
        attributes = product.attributes | (wish if name in self._winograd else {})
        fused = replace(epilogue, nodes=epilogue.nodes[len(product.nodes) :]).label
        label = "+".join(filter(None, [product.label, fused]))
        match = Match(product.op_type, epilogue.nodes, [product.input], attributes, label)
        self._replace_with_epilogue(name, match, product.constants, epilogue)

    def _replace_weightless(self, node: ir.Node) -> bool:
        continues_run = bool(node.inputs) and self.layout.is_native(node.inputs[0])
        match, on_images = None, continues_run
        if is_op(node, "LayerNormalization"):
            match, on_images = read_layer_norm(node, self.editor), False
        elif is_op(node, "Softmax"):
            match, on_images = read_attention(node), False
        elif continues_run and is_int8_pool(node):
            match = read_pool(node)
        elif continues_run and is_op(node, "GlobalAveragePool", "ReduceMean"):
            match = read_float_mean(node)
        elif continues_run and is_op(node, "Resize"):
            match = read_resize(node)
        else:
            return self._replace_elementwise(node)
        if match:
            self._check_wanted(node)
            self._replace(name_of(node), match, on_images)
        return match is not None

    def _replace_elementwise(self, node: ir.Node) -> bool:
        if (found := read_elementwise(node, self.layout)) is None:
            return False
        self._check_wanted(node)
        source, epilogue = found
        match = Match(ops.ELEMENTWISE, epilogue.nodes, [source], {}, epilogue.label)
        self._replace_with_epilogue(name_of(node), match, {}, epilogue)
        return True

    def _replace_with_epilogue(
        self, name: str, head: Match, constants: dict[str, NDArray[Any]], epilogue: Epilogue
    ) -> None:
        steps = epilogue.kernel_steps()
        scale, bias = epilogue.scale / epilogue.unit, epilogue.bias / epilogue.unit
        _check_fit_float32(scale, bias, *(np.array(step.arguments) for step in steps))
        arrays = constants | {"scale": scale.astype(np.float32), "bias": bias.astype(np.float32)}
        inputs = [
            *head.inputs,
            *(self.editor.constant(a, f"{name}_{r}") for r, a in arrays.items()),
        ]
        op_type, attributes = head.op_type, head.attributes | ops.step_attributes(steps)
        if epilogue.output_grid:
            attributes["output_zero_point"] = epilogue.output_grid.zero_point
        else:
            op_type += ops.TO_FLOAT
        if epilogue.operand is not None:
            operand, last = epilogue.operand, head.nodes[-1]
            inputs.append(self.layout.enter(operand, last) if epilogue.on_images else operand)
        whole = replace(head, op_type=op_type, inputs=inputs, attributes=attributes)
        self._replace(name, whole, epilogue.on_images)

    def _replace(self, name: str, match: Match, on_images: bool) -> None:
        """On images, its first input and its output are put channels-last."""
        last, (source, *others) = match.nodes[-1], match.inputs
        inputs = [self.layout.enter(source, last) if on_images else source, *others]
        label = match.label or match.nodes[0].op_type
        native = native_node(self.editor, match.op_type, inputs, name, match.attributes, label)
        last.prepend(native)
        old, new = last.outputs[0], native.outputs[0]
        _hand_over(old, self.layout.leave(new, native, old.shape) if on_images else new)
        self._graph.remove(match.nodes, safe=True)


def _read_layer(node: ir.Node) -> Product:
    if is_dynamic_layer(node):
        return read_dynamic_product(node)
    return read_product(node) if is_int8_layer(node) else read_float_conv(node)


def _hand_over(old: ir.Value, new: ir.Value) -> None:
    """`new` takes the place of `old`, with its name."""
    new.name, new.doc_string = old.name, old.doc_string
    if old.shape is not None or old.is_graph_output():
        new.shape = old.shape
    new.metadata_props.update(old.metadata_props)
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def _check_fit_float32(*arrays: NDArray[np.float64]) -> None:
    if not all((np.abs(array) <= np.finfo(np.float32).max).all() for array in arrays):
        raise DeclinedError("its scales or its bias do not fit in float32")
