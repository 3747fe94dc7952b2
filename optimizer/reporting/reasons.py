"""Why a layer is not in the job's format."""

from collections.abc import Iterable

from fusewright.optimizer.gate.budget import Limit, tolerated_noise
from fusewright.optimizer.graph.layers import KINDS, OTHER_KINDS, EmbeddingTable, Layer
from fusewright.optimizer.graph.query import RUNTIME_DOMAIN, has_body, is_op
from fusewright.optimizer.job import Job
from fusewright.optimizer.quantization.plan import FLOAT, Format
from fusewright.optimizer.reporting.inventory import WeightedNode
from fusewright.optimizer.search.cost_model import CostModel

ALREADY = "already quantized in the upload"
NO_ROOM = "the accuracy budget has no room for its error"
TOO_SENSITIVE = "too sensitive: INT8 there alone would take half of the budget or more"
_NOT_WORTH_IT = "INT8 would save too little time for its error and its conversions"
_FEW_BYTES = "8 bits would save too few bytes for their error"
_CONVERTED_OPS = [op_type for kind in (*KINDS, *OTHER_KINDS) for op_type in kind.op_types]


def why_out_of_reach(layer: WeightedNode, lossy_format: Format, was_searched: bool) -> str | None:
    """For one that no search saw. Without a search, an ordinary layer has no reason of its own."""
    node, name = layer.node, lossy_format.upper()
    if layer.precision.startswith(("int", "fp8", "fp4")):
        return ALREADY
    if layer.precision == lossy_format:
        return None
    if layer.within is not None and not has_body(layer.within):
        return "Fusewright does not convert layers in functions"
    if layer.precision not in ("fp32", "fp16"):
        return f"Fusewright does not convert {layer.precision.upper()} weights"
    if node.domain == f"{RUNTIME_DOMAIN}.nchwc":
        return "it has the NCHWc layout of the CPU that saved the model"
    if not is_op(node, node.op_type):
        return f"Fusewright does not convert the op {node.op_type} of {node.domain}"
    if not is_op(node, *_CONVERTED_OPS):
        return f"Fusewright does not convert {node.op_type} layers to {name}"
    if was_searched:
        return f"Fusewright does not convert a {node.op_type} with operands in this form"
    return None


def why_not_chosen(job: Job, layer: Layer, cost_model: CostModel | None) -> str:
    """For one that a search could have converted, where it converted others."""
    name = layer.name
    if job.replay:
        return "the plan that was sent says so"
    if cost_model is None:
        return NO_ROOM
    if cost_model.sensitivity(name, FLOAT) is None and job.clock.cut_short:
        return "the time budget ended before it was measured"
    if job.options.precision == "int8":
        return NO_ROOM
    if isinstance(layer, EmbeddingTable):
        return _FEW_BYTES
    if layer.within and cost_model.is_timed and not cost_model.float_ms.get(name):
        return "the samples that were timed do not run its branch or loop"
    if not cost_model.saves_time(name):
        return "no faster in INT8"
    if _is_too_sensitive(cost_model.sensitivity(name, FLOAT), job.limits):
        return TOO_SENSITIVE
    if not cost_model.is_timed:  # Counted costs keep a layer out of INT8 only for its noise.
        return NO_ROOM
    return _NOT_WORTH_IT


def why_not_delivered(job: Job, layer: Layer, cost_model: CostModel | None) -> str | None:
    """For one that a search measured, where model.onnx stays in float altogether."""
    if cost_model is None or job.options.precision != "auto":
        return None
    why = why_not_chosen(job, layer, cost_model)
    is_its_own = why not in (NO_ROOM, _NOT_WORTH_IT, _FEW_BYTES)
    return why if is_its_own else "no INT8 model was both within the budget and clearly faster"


def _is_too_sensitive(noise: float | None, limits: Iterable[Limit]) -> bool:
    return noise is not None and noise >= tolerated_noise(limits) / 2
