"""Kernels within the branches of an If, such as the two of a merged decoder."""

import onnx_ir as ir

from fusewright.optimizer.graph.bodies import Holders, graphs_within
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import is_constant, is_op, name_of
from fusewright.optimizer.native import ops


def is_lowerable(holders: Holders) -> bool:
    """Of a loop's rounds, too little shows to verify a kernel."""
    return all(is_op(each, "If") for each in holders)


def lowerable_graphs(model: ir.Model) -> list[ir.Graph]:
    """The main graph is the first."""
    return [graph for graph, holders in graphs_within(model.graph) if is_lowerable(holders)]


def give_branches_their_constants(editor: Editor) -> None:
    """The runtime shows a kernel only those of its own graph, so shared weights are copied."""
    for branch in lowerable_graphs(editor.model)[1:]:
        read = (value for node in branch if node.domain == ops.DOMAIN for value in node.inputs)
        for value in dict.fromkeys(read):
            if value is None or value.graph is branch or not is_constant(value):
                continue
            name, tensor = editor.fresh_name(name_of(value)), ir.convenience.get_const_tensor(value)
            copy = ir.val(name, value.dtype, value.shape, const_value=tensor)
            branch.register_initializer(copy)
            for reader, index in value.uses():
                if reader.graph is branch:
                    reader.replace_input_with(index, copy)
