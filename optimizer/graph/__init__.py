"""Reading, editing and saving ONNX graphs: what fusion, quantization and lowering share."""

from fusewright.optimizer.graph import map_types

map_types.install()
