"""A user's model, as the report describes it."""

import onnx_ir as ir

from fusewright.optimizer.graph.query import name_of, standard_opset
from fusewright.optimizer.report import ModelDescription, TensorDescription
from fusewright.optimizer.workload.model import SourceModel


def describe_model(source: SourceModel, fused_nodes: int | None = None) -> ModelDescription:
    graph = source.model.graph
    required = {spec.name for spec in source.inputs}
    return ModelDescription(
        file_name=source.file_name,
        size_bytes=source.size_bytes,
        opset=standard_opset(source.model),
        nodes=len(graph),
        fused_nodes=len(graph) if fused_nodes is None else fused_nodes,
        inputs=[_describe_tensor(value) for value in graph.inputs if value.name in required],
        outputs=[
            _describe_tensor(value) for value in graph.outputs if value.name in source.outputs
        ],
    )


def _describe_tensor(value: ir.Value) -> TensorDescription:
    is_tensor = isinstance(value.type, ir.TensorType) and value.dtype is not None
    shape = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    return TensorDescription(
        name=name_of(value),
        type=str(value.dtype if is_tensor else value.type).lower(),
        shape=None if value.shape is None else shape,
    )
