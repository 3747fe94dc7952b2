"""What it costs to pass a tensor between an INT8 Conv and float code."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.calibration.statistics import TensorStatistics
from fusewright.optimizer.graph.layers import Convolution, Layer
from fusewright.optimizer.graph.query import is_op, name_of
from fusewright.optimizer.measure.latency import time_in_turns
from fusewright.optimizer.quantization.integer_forms import has_integer_form, is_global_mean
from fusewright.optimizer.quantization.placement import WEIGHTLESS_INT8_OPS, data_inputs
from fusewright.optimizer.runtimes.tap import open_model

FLOAT_CODE = ""
"""Stands for whatever is no Conv, and so never in a run of INT8 ones."""

_ROUND_TRIP = """
<ir_version: 8, opset_import: ["": 13]>
round_trip (float[1, 64, 56, 56] x) => (float[1, 64, 56, 56] y) <float scale = {0.1}> {
    levels = QuantizeLinear(x, scale)
    channels_last = Transpose<perm = [0, 2, 3, 1]>(levels)
    channels_first = Transpose<perm = [0, 3, 1, 2]>(channels_last)
    y = DequantizeLinear(channels_first, scale)
}
"""


def conversion_ms_per_element(scratch: Path) -> float:
    """A conversion changes the type and the layout, and float Convs then reorder once more.

    A round trip without that reordering is about as much work.
    """
    session = open_model(ir.from_onnx_text(_ROUND_TRIP), scratch, optimize=False, threads=1)
    tensor = np.zeros((1, 64, 56, 56), np.float32)
    timings = time_in_turns({"trip": session}, [{"x": tensor}], seconds=0.05)
    return float(timings.rounds["trip"].min()) / tensor.size


def converted_elements(
    model: ir.Model, layers: Mapping[str, Layer], seen: Mapping[str, TensorStatistics]
) -> dict[tuple[str, str], float]:
    """For neighbouring Convs, the elements to convert if their precisions differ."""
    convolutions = [layer for layer in layers.values() if isinstance(layer, Convolution)]
    owner = {node: layer.name for layer in convolutions for node in layer.nodes}
    readers: dict[ir.Value, set[str]] = defaultdict(set)
    for node in reversed(list(model.graph.all_nodes())):
        if node in owner:
            reached = {owner[node]}
        elif is_global_mean(node):  # What it hands on is too small to count.
            reached = set()
        elif is_op(node, *WEIGHTLESS_INT8_OPS) or has_integer_form(node):
            reached = set().union(*(readers[value] for value in node.outputs)) or {FLOAT_CODE}
        else:
            reached = set() if is_op(node, "Shape") else {FLOAT_CODE}
        for value in data_inputs(node):
            readers[value] |= reached

    elements: dict[tuple[str, str], float] = defaultdict(float)
    for layer in convolutions:
        neighbours = readers[layer.output] or {FLOAT_CODE}
        for reader in neighbours:
            elements[layer.name, reader] += seen[name_of(layer.output)].elements / len(neighbours)
    fed_by_convolution = {reader for _, reader in elements}
    for layer in convolutions:
        if layer.name not in fed_by_convolution:
            elements[FLOAT_CODE, layer.name] += seen[layer.input_name].elements
    return dict(elements)
