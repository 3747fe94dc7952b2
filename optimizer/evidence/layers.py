"""The report's table of layers, as they stand in model.onnx."""

from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np
import onnx_ir as ir

from optimizer.delivery import Delivered
from optimizer.graph.query import is_op, name_of, sole_consumer
from optimizer.intake.types import feeds_of
from optimizer.job import Job
from optimizer.layers import Layer as WeightedLayer
from optimizer.layers import find_layers
from optimizer.measure.profile import Profiler
from optimizer.measure.runtime import CPU
from optimizer.measure.sqnr import decibels
from optimizer.measure.tap import Tap
from optimizer.quantization.plan import FLOAT, Form, LayerPlan
from optimizer.report import Layer
from optimizer.search.budget import Limit
from optimizer.search.findings import Lossy
from optimizer.search.survey import Survey

_SQNR_SAMPLES = 4
_NO_ROOM = "the accuracy budget has no room for its error"


def describe_layers(job: Job, fused: ir.Model, lossy: Lossy, delivered: Delivered) -> list[Layer]:
    plan, survey = delivered.contender.plan, lossy.findings.survey
    equalization = plan.recovery.equalization if plan else 0.0
    float_model = lossy.quantizer.float_model(equalization).model if lossy.quantizer else fused
    layers = find_layers(float_model, tables=job.format != "int8")
    if not layers:
        return []
    before, after = _layer_times(job, float_model, layers, survey, delivered)
    outputs = {name: _judged_output(layer) for name, layer in layers.items()}
    quantized = delivered.contender.model
    sqnr = (
        _sqnr_of_tensors(job, float_model, quantized, [*dict.fromkeys(outputs.values())])
        if quantized
        else {}
    )

    def describe(name: str, form: LayerPlan) -> Layer:
        noise = survey.sensitivity(name, form) if survey else _in_format(name, job, lossy)
        reason = lossy.findings.float_reasons.get(name) or (
            _why_float(job, name, survey) if plan else None
        )
        return Layer(
            name=name,
            op=layers[name].label,
            precision=form.precision,
            reason=reason if form == FLOAT else None,
            sqnr_db=sqnr.get(outputs[name]),
            sensitivity_db=None
            if noise is None
            else float(decibels(np.ones(1), np.array([noise]))[0]),
            before_ms=before.get(name),
            after_ms=after.get(name),
        )

    return [describe(name, plan.layers.get(name, FLOAT) if plan else FLOAT) for name in layers]


def _layer_times(
    job: Job,
    float_model: ir.Model,
    layers: Mapping[str, WeightedLayer],
    survey: Survey | None,
    delivered: Delivered,
) -> tuple[dict[str, float], dict[str, float]]:
    """In float and as delivered. Empty where the target's layers cannot be timed."""
    if not job.runtime.guides_search:
        return {}, {}
    profiler = Profiler.for_layers(
        float_model, layers, job.timing_feeds, job.options.threads, job.scratch, job.runtime
    )
    after = profiler.layer_times(delivered.path)
    if survey:
        return survey.float_ms, after
    return ({} if delivered.contender.plan else after), after


def _in_format(name: str, job: Job, lossy: Lossy) -> float | None:
    """The noise of the layer alone in the format that was asked for."""
    return lossy.findings.noise.get((name, LayerPlan(precision=Form(job.format))))


def _why_float(job: Job, name: str, survey: Survey | None) -> str:
    if survey is None or job.options.precision == "int8":
        return _NO_ROOM
    if not survey.saves_time(name):
        return "no faster in INT8"
    if _is_too_sensitive(survey.sensitivity(name, FLOAT), job.limits):
        return "too sensitive: INT8 there alone would take half of the budget or more"
    if not survey.is_timed:  # Counted costs keep a layer out of INT8 only for its noise.
        return _NO_ROOM
    return "INT8 would save too little time for its error and its conversions"


def _is_too_sensitive(noise: float | None, limits: Iterable[Limit]) -> bool:
    allowed = (10 ** (-limit.bound / 10) for limit in limits if limit.metric == "sqnr_db")
    return noise is not None and any(noise >= each / 2 for each in allowed)


def _judged_output(layer: WeightedLayer) -> str:
    """A residual branch is clipped where the ReLU after its Add would discard it anyway."""
    add = sole_consumer(layer.output)
    relu = sole_consumer(add.outputs[0]) if add is not None and is_op(add, "Add") else None
    return name_of(relu.outputs[0] if relu is not None and is_op(relu, "Relu") else layer.output)


def _sqnr_of_tensors(
    job: Job, exact: ir.Model, quantized: ir.Model, names: list[str]
) -> dict[str, float]:
    """Against each tensor's variation around its own mean."""
    runtime = CPU if job.runtime is CPU else job.target.stand_in
    want_tap, got_tap = (
        Tap(exact, names, job.scratch),
        Tap(quantized, names, job.scratch, None, runtime),
    )
    signal, noise = np.zeros(len(names)), np.zeros(len(names))
    for feed in islice(feeds_of(job.roles.held_out), _SQNR_SAMPLES):
        want, got = want_tap(feed), got_tap(feed)
        for index, name in enumerate(names):
            if want[name].size and want[name].shape == got[name].shape:
                with np.errstate(invalid="ignore", over="ignore"):
                    signal[index] += want[name].size * float(want[name].var())
                    noise[index] += float(np.square(got[name] - want[name]).sum())
    return {
        name: float(db)
        for name, db, s in zip(names, decibels(signal, noise), signal, strict=True)
        if s > 0
    }
