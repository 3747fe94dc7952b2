"""Rewrites a graph to use the native ops. What cannot be lowered stays as it is."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.inference import infer_inner_shapes
from fusewright.optimizer.graph.layers import INTEGER_LAYER_OPS, is_int8_layer
from fusewright.optimizer.graph.phases import rewrite_in_float
from fusewright.optimizer.graph.qdq import DEQUANTIZE, declare_both_ends, make_activations_unsigned
from fusewright.optimizer.graph.query import constant_of, is_op, name_of
from fusewright.optimizer.graph.unit_height import give_unit_height
from fusewright.optimizer.graph.unused import remove_unused
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.branches import give_branches_their_constants, lowerable_graphs
from fusewright.optimizer.native.catalogue import OPS
from fusewright.optimizer.native.channels_last import to_channels_last
from fusewright.optimizer.native.definitions import native_node
from fusewright.optimizer.native.epilogue import Epilogue
from fusewright.optimizer.native.layout import Layout
from fusewright.optimizer.native.native_op import ALL_DIRECT, Algorithms, Context, Match, NativeOp
from fusewright.optimizer.native.padding import skip_padding
from fusewright.optimizer.report import Declined

RULED_OUT = "its kernel was ruled out"


@dataclass(frozen=True)
class Lowering:
    model: ir.Model
    layers: tuple[str, ...]
    """The Conv, Gemm and MatMul nodes that were lowered. Their native nodes keep these names."""
    declined: tuple[Declined, ...]
    skips_padding: bool = False


def lower(
    model: ir.Model, skip: Collection[str] = (), algorithms: Algorithms = ALL_DIRECT
) -> Lowering:
    """Lower a copy of the model, but for the nodes named in `skip`."""
    model = model.clone()
    editor = Editor(model)
    for node in list(model.graph):
        if node.name not in skip and _is_float_transposed_conv(node):
            rewrite_in_float(editor, node)
    infer_inner_shapes(model)
    make_activations_unsigned(editor)
    give_unit_height(editor)
    candidates = [n for n in model.graph.all_nodes() if _is_candidate(n, algorithms)]
    homes, declined = {node: node.graph for node in candidates}, list[Declined]()
    lowerers: dict[object, _Lowerer] = {
        graph: _Lowerer(editor, graph, skip, algorithms, declined)
        for graph in lowerable_graphs(model)
    }
    lowered = []
    # From the end, so that an Add of two layers goes to the later one, which has both at hand.
    for node in reversed(candidates):
        if (lowerer := lowerers.get(homes[node])) is None:
            declined.append(Declined(node=name_of(node), reason="it is inside a loop"))
        elif lowerer.lower_layer(node):
            lowered.append(name_of(node))
    declined.reverse()
    for lowerer in lowerers.values() if lowered else ():
        lowerer.lower_others()
    give_branches_their_constants(editor)
    remove_unused(model)
    # A further output may have had readers ahead of the match's last node, and a further layer
    # Constants after it.
    if any(len(n.outputs) > 1 or ops.LAYERS_KEY in n.meta for n in ops.native_nodes(model)):
        model.graph.sort()
    if skips_padding := algorithms.skips_padding and skip_padding(editor):
        remove_unused(model)
    in_use = {name_of(node) for node in ops.native_nodes(model)}
    layers = tuple(name for name in reversed(lowered) if name in in_use)
    return Lowering(model, layers, tuple(declined), skips_padding)


class _Lowerer:
    """Of one graph, without those inside it."""

    def __init__(
        self,
        editor: Editor,
        graph: ir.Graph,
        skip: Collection[str],
        algorithms: Algorithms,
        declined: list[Declined],
    ) -> None:
        declare_both_ends(graph)
        self.editor = editor
        self.layout = Layout(editor, graph)
        self.layout.adopt_exits()
        self.declined = declined
        self._graph = graph
        self._skip = skip
        self._context = Context(self.editor, self.layout, algorithms, skip)
        self._own = set(self._graph)

    def lower_layer(self, node: ir.Node) -> bool:
        if node.graph is None:  # It went into a sibling's kernel.
            return False
        try:
            self._check_wanted(node)
            if (op := _layer_op_for(node)) is None:
                raise DeclinedError(_why_no_kernel(node))
            return self._replace_at(node, op)
        except DeclinedError as reason:
            self.declined.append(Declined(node=name_of(node), reason=str(reason)))
            return False

    def lower_others(self) -> None:
        for node in list(self._graph):
            if node.graph is not None:
                self._lower_other(node)
        self.layout.join_runs(self._skip)

    def _lower_other(self, node: ir.Node) -> None:
        """An op on images is only taken to continue a run, which saves two changes of layout."""
        if node not in self._own or is_op(node, DEQUANTIZE):
            return
        in_run = bool(node.inputs) and self.layout.is_native(node.inputs[0])
        suitable = (op for op in OPS if not op.is_layer and (in_run or not op.on_images))
        try:
            if self._replace_at(node, next(op for op in suitable if op.starts_at(node))):
                return
        except DeclinedError as reason:
            self.declined.append(Declined(node=name_of(node), reason=str(reason)))
        if moved := to_channels_last(node, self.editor, self.layout):
            copy, quantizers = moved
            replaced = [each.outputs[0] for each in quantizers] or node.outputs
            for old, new in zip(replaced, copy.outputs, strict=True):
                _hand_over(old, self.layout.leave(new, copy, old.shape))
            self._graph.remove([node, *quantizers], safe=True)

    def _check_wanted(self, node: ir.Node) -> None:
        if name_of(node) in self._skip:
            raise DeclinedError(RULED_OUT)

    def _replace_at(self, node: ir.Node, op: NativeOp) -> bool:
        if (match := op.match(node, self._context)) is None:
            return False
        self._check_wanted(node)
        if any(each.graph is not self._graph for each in match.nodes):
            raise DeclinedError("a part of it lies outside its branch")
        name, last = name_of(node), match.nodes[-1]
        on_images = match.epilogue.on_images if match.epilogue else op.on_images
        source, *others = match.inputs
        if match.epilogue:
            match = _with_epilogue_spelled_out(match, match.epilogue)
        others += [self.editor.constant(a, f"{name}_{role}") for role, a in match.constants.items()]
        if match.epilogue and (operand := match.epilogue.operand) is not None:
            others.append(self.layout.enter(operand, last) if on_images else operand)
        inputs = [self.layout.enter(source, last) if on_images else source, *others]

        op_type = (match.op_name or op.name) + (ops.TO_FLOAT if match.to_float else "")
        label = match.label or match.nodes[0].op_type
        native = native_node(self.editor, op_type, inputs, name, match.attributes, label)
        if len(match.layers) > 1:
            native.meta[ops.LAYERS_KEY] = [name_of(layer) for layer in match.layers]
        last.prepend(native)
        old, (new, *further) = last.outputs[0], native.outputs
        _hand_over(old, self.layout.leave(new, native, old.shape) if on_images else new)
        for old, new in zip(match.further_outputs, further, strict=True):
            _hand_over(old, new)
        self._graph.remove(match.nodes, safe=True)
        return True


def _is_float_transposed_conv(node: ir.Node) -> bool:
    weights = constant_of(node.inputs[1]) if is_op(node, "ConvTranspose") else None
    return weights is not None and weights.ndim <= 4 and weights.dtype == np.float32


def _is_candidate(node: ir.Node, algorithms: Algorithms) -> bool:
    if (op := _layer_op_for(node)) is None:
        return is_int8_layer(node)
    return not op.only_in_int16 or node.name in algorithms.int16


def _layer_op_for(node: ir.Node) -> NativeOp | None:
    return next((op for op in OPS if op.is_layer and op.starts_at(node)), None)


def _why_no_kernel(node: ir.Node) -> str:
    if is_op(node, *INTEGER_LAYER_OPS):
        return (
            f"it is already a {node.op_type}, and the native kernels start from Q/DQ form; "
            "ONNX Runtime runs it in INT8"
        )
    return f"there is no kernel for {node.op_type}"


def _with_epilogue_spelled_out(match: Match, epilogue: Epilogue) -> Match:
    """As the node's last constants and attributes."""
    steps, grid = epilogue.kernel_steps(), epilogue.output_grid
    scale, bias = epilogue.scale / epilogue.unit, epilogue.bias / epilogue.unit
    numbers = (scale, bias, *(np.array(step.arguments) for step in steps))
    if not all((np.abs(each) <= np.finfo(np.float32).max).all() for each in numbers):
        raise DeclinedError("its scales or its bias do not fit in float32")
    constants = {
        **match.constants,
        "scale": scale.astype(np.float32),
        "bias": bias.astype(np.float32),
    }
    attributes = match.attributes | ops.step_attributes(steps)
    if grid:
        attributes["output_zero_point"] = grid.zero_point
    return replace(match, constants=constants, attributes=attributes, to_float=grid is None)


def _hand_over(old: ir.Value, new: ir.Value) -> None:
    """`new` takes the place of `old`, with its name."""
    new.name, new.doc_string = old.name, old.doc_string
    if old.shape is not None or old.is_graph_output():
        new.shape = old.shape
    new.metadata_props.update(old.metadata_props)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
