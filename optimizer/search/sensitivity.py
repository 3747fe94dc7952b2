"""How much each layer, alone in a lower precision, disturbs the model's outputs.

Building a model for every layer would take minutes. Instead each layer is quantized as a model of
its own, and the error that it makes on its real input is added to the one float model, which has
an extra input for that after every layer.
"""

import time
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor, take_over
from fusewright.optimizer.graph.extract import values_by_name, with_outputs
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.plan import LayerPlan, Plan
from fusewright.optimizer.runtimes.session import Runner, RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Tap, open_model
from fusewright.optimizer.search.builder import Builder

Probe = tuple[str, LayerPlan]

_MAX_SAMPLES = 16
_ENOUGH_SAMPLES = 4
_SHARE_OF_BUDGET = 0.02
# As much noise as signal.
_RUINED = 1.0


def measure_noise(
    probes: Sequence[Probe], plan: Plan, builder: Builder, native: bool = False
) -> dict[Probe, float]:
    """The noise at the outputs for each layer in each form. Empty if there is no time for it.

    It takes more samples while its share of the time lasts, and fewer only if it must.
    """
    job, evaluator = builder.job, builder.evaluator
    phase = Phase.NATIVE_SENSITIVITY if native else Phase.SENSITIVITY
    seconds = _SHARE_OF_BUDGET * job.clock.budget_s
    if not probes or not job.clock.allows(phase):
        return {}
    source = builder.quantizer.float_model(plan.recovery.equalization)
    ends = {name: name_of(source.layers[name].output) for name, _ in probes}
    for form in dict.fromkeys(form for _, form in probes):
        builder.quantizer.prepare(plan.with_layers({n: form for n, its in probes if its == form}))
    library = library_path() if native else None
    alone: dict[Probe, tuple[Runner, list[str]]] = {}
    for name, form in probes:
        model = builder.quantizer.build_layer(name, plan.with_layers({name: form}))
        runnable = lower(model).model if native else model
        session = open_model(
            runnable, job.scratch, threads=1, ops_library=library, runtime=builder.simulator
        )
        alone[name, form] = (session, [*map(name_of, model.graph.inputs)])
    needed = dict.fromkeys([*ends.values(), *(n for _, inputs in alone.values() for n in inputs)])
    tap = Tap(source.model, needed, job.scratch)
    disturbable, error_inputs = _with_error_inputs(
        with_outputs(source.model, evaluator.inner), ends
    )
    disturbed = Tap(disturbable, [*map(name_of, disturbable.graph.outputs)], job.scratch)
    silence = {name: np.zeros((), np.float32) for name in error_inputs.values()}

    rounds: list[list[float]] = []
    started = time.monotonic()
    judge, samples = evaluator.probes()
    for draw, (feed, want) in enumerate(islice(samples, _MAX_SAMPLES)):
        tensors = tap(feed, draw)
        rounds.append([])
        for (name, _), (layer, inputs) in alone.items():
            # Even one round may outlast the search's time, and a part of one is of no use.
            if len(rounds) == 1 and not job.clock.allows(Phase.NATIVE_SEARCH):
                return {}
            (result,) = layer.run({key: tensors[key] for key in inputs}).values()
            error = {error_inputs[name]: result - tensors[ends[name]]}
            try:
                noise = judge.noise_in(want, disturbed({**feed, **silence, **error}, draw))
            except RuntimeRefusalError:  # The error changed a length or an index.
                noise = _RUINED
            rounds[-1].append(noise)
        spent = time.monotonic() - started
        if len(rounds) >= _ENOUGH_SAMPLES:
            if spent > seconds or spent / len(rounds) > job.clock.left_for(phase):
                break
        elif not job.clock.allows(phase, spent / len(rounds)):
            break
    return dict(zip(alone, np.mean(rounds, axis=0).tolist(), strict=True))


def _with_error_inputs(model: ir.Model, ends: Mapping[str, str]) -> tuple[ir.Model, dict[str, str]]:
    """Add a new input to each of these tensors. Returns its name, by the same key."""
    editor, values = Editor(model), values_by_name(model)
    names = {}
    for key, end in ends.items():
        names[key] = editor.fresh_name(f"{end}/error")
        error = ir.val(names[key], ir.DataType.FLOAT)
        model.graph.inputs.append(error)
        add = editor.node("Add", [values[end], error], f"{end}/disturb")
        writer = values[end].producer()
        if writer is not None:
            writer.append(add)
        take_over(values[end], add.outputs[0], add)
    return model, names
