"""The INT8 part of a job: calibrate the fused model, search or replay, and verify the kernels."""

from dataclasses import replace

import onnx_ir as ir

from fusewright.optimizer.findings import NothingToConvert, OpsetTooOld
from fusewright.optimizer.graph.drafts import shelved
from fusewright.optimizer.graph.layers import every_layer, is_int8_layer
from fusewright.optimizer.graph.query import standard_opset
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.native.block_products import is_block_product
from fusewright.optimizer.native.branches import lowerable_graphs
from fusewright.optimizer.quantization.plan import FLOAT, Plan, Recovery
from fusewright.optimizer.quantization.prepare import with_float32_weights
from fusewright.optimizer.quantization.tied import untied
from fusewright.optimizer.search.calibrating import calibrated_builder
from fusewright.optimizer.search.mixed_precision import search
from fusewright.optimizer.search.native import verify_native
from fusewright.optimizer.search.replay import replay
from fusewright.optimizer.search.result import SearchResult

_PER_CHANNEL_SINCE = 13


def search_int8(job: Job, fused: ir.Model, evaluator: Evaluator) -> SearchResult:
    model = untied(with_float32_weights(fused, job.scratch, job.replay))
    layers = every_layer(model)
    nodes = (node for graph in lowerable_graphs(model) for node in graph)
    is_quantized = any(is_int8_layer(node) or is_block_product(node) for node in nodes)
    if not layers and not is_quantized:
        return SearchResult(findings=[NothingToConvert()])
    if (standard_opset(model) or 0) < _PER_CHANNEL_SINCE:
        return SearchResult(findings=[OpsetTooOld(_PER_CHANNEL_SINCE)])

    builder = calibrated_builder(job, shelved(model, job.scratch), evaluator)
    result = replay(job.replay, builder) if job.replay else search(builder)
    if is_quantized and job.options.builds_native and not result.native and not job.replay:
        untouched = Plan(
            recovery=Recovery(), layers=dict.fromkeys(builder.quantizer.layers, FLOAT), tensors={}
        )
        as_uploaded = builder.attempt(untouched, native=True)
        result.native = [as_uploaded] if as_uploaded.is_native else []
    verify_native(result, builder)
    return replace(result, quantizer=builder.quantizer)
