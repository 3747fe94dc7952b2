"""Moves weights into the nested body that alone reads them.

ONNX Runtime packs a weight once for its kernel only if it finds it in that body or the next one up.
"""

import onnx_ir as ir

from fusewright.optimizer.graph.query import name_of, subgraphs_of


def sink_weights(model: ir.Model) -> None:
    near = {model.graph, *(body for node in model.graph for body in subgraphs_of(node))}
    for value in list(model.graph.initializers.values()):
        body, *others = {reader.graph for reader in value.consumers()} or [None]
        is_port = value.is_graph_input() or value.is_graph_output()
        if body is not None and body not in near and not others and not is_port:
            body.register_initializer(model.graph.initializers.pop(name_of(value)))
