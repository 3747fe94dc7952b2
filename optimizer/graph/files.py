"""Models on disk. Every model is run from its saved bytes, never from memory."""

from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.artifacts import weights_of
from fusewright.optimizer.graph.splicing import write_spliced

# Protobuf ends at 2 GiB; the rest is room for the graph itself.
_MAX_INLINE_WEIGHT_BYTES = 2**31 - 2**26


def save_model(model: ir.Model, path: Path) -> Path:
    """Write one file, or over 2 GB the file and `<name>.data` beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    weight_bytes = sum(
        value.const_value.nbytes
        for graph in model.graphs()
        for value in graph.initializers.values()
        if value.const_value is not None
    )
    if weight_bytes > _MAX_INLINE_WEIGHT_BYTES:
        weights = weights_of(path.name)
        ir.save(model, path, "protobuf", external_data=weights, size_threshold_bytes=1024)
    else:
        write_spliced(model, path)
    return path


def saved_size(path: Path) -> int:
    """The bytes that `save_model` wrote."""
    weights = path.with_name(weights_of(path.name))
    return path.stat().st_size + (weights.stat().st_size if weights.exists() else 0)


def weight_files(model: ir.Model) -> set[Path]:
    """The files beside a loaded model that hold its initializers."""
    tensors = (value.const_value for g in model.graphs() for value in g.initializers.values())
    return {Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
