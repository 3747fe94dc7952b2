"""Removes what no output needs."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from fusewright.optimizer.graph.query import is_unused, name_of


def remove_unused(model: ir.Model) -> None:
    RemoveUnusedNodesPass()(model)
    remove_unused_constants(model)  # The pass leaves those of bodies.


def remove_unused_constants(model: ir.Model) -> None:
    for graph in model.graphs():
        for value in list(graph.initializers.values()):
            if is_unused(value) and not value.is_graph_input():
                del graph.initializers[name_of(value)]
