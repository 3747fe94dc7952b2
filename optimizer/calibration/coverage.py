"""The tensors whose values in use the samples have not shown. Nothing may be fitted to those."""

from collections.abc import Mapping

import onnx_ir as ir

from fusewright.optimizer.calibration.statistics import Statistics
from fusewright.optimizer.graph.flow import reached_in_bodies_too, reads_contents
from fusewright.optimizer.graph.query import is_op, name_of
from fusewright.optimizer.workload.states import InputUse


def unexercised_tensors(model: ir.Model, seen: Statistics, use: InputUse) -> Mapping[str, str]:
    """The reason, by tensor name."""
    reasons = {
        name: "its values were the same in every sample"
        for name, tensor in seen.tensors.items()
        if not tensor.varies and (seen.samples > 1 or tensor.is_zero)
    }
    for value in model.graph.inputs:
        if value.name in use.placeholders:
            is_state = value.name in use.feedback.values()
            through = reads_contents if is_state else _is_unbounded
            fed = reached_in_bodies_too(model.graph, [value], through)
            why = f"it depends on '{value.name}', which the samples never vary"
            reasons |= dict.fromkeys(map(name_of, fed), why)
    return reasons


def _is_unbounded(node: ir.Node) -> bool:
    """Zeros that end in a Softmax are an additive mask, which only shifts attention about."""
    return reads_contents(node) and not is_op(node, "Softmax")
