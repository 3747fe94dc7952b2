"""How much each layer, alone in a lower precision, disturbs the model's outputs.

Running the whole model for every layer would take minutes. So a block of layers is quantized at
once, in its stretch of the model, and only the stretches after it run again. Blocks that are noisy
enough to matter are halved, down to single layers. The layers of a block that is left whole share
its noise by the errors at their own outputs.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.gate.budget import tolerated_noise
from fusewright.optimizer.graph.layers import every_layer
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.parallel import parallel_map, worker_count
from fusewright.optimizer.quantization.plan import FLOAT, LayerPlan, Plan
from fusewright.optimizer.runtimes.outputs import Arrays, as_arrays
from fusewright.optimizer.runtimes.session import Outputs, RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Tap
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.stretches import Stretches
from fusewright.optimizer.workload.samples import Sample

Probe = tuple[str, LayerPlan]

_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 16
_TRACED_BYTES = 1 << 28
# Up to this many layers are measured one by one.
_FIRST_BLOCKS = 24
_MOST_PROBES = 96
# Of the time budget, for each form: where it decides the plan, and where it only informs.
_SHARE_OF_BUDGET, _ROUGH_SHARE = 0.02, 0.002
# A block is halved while it has this share of the noise that a plan may have.
_WORTH_HALVING = 1 / 16
# A layer with this share of the weights is measured alone. A decoder's last one makes far more
# noise than the error at its own output suggests.
_LARGE_SHARE = 0.12
# As much noise as signal.
_RUINED = 1.0


def measure_noise(
    probes: Sequence[Probe],
    plan: Plan,
    builder: Builder,
    native: bool = False,
    *,
    is_rough: bool = False,
    is_needed: bool = True,
) -> dict[Probe, float]:
    """The noise at the outputs for each layer in each form, as far as there is time.

    If it `is_needed`, each layer's first form is measured even without time, in large blocks.
    """
    clock = builder.job.clock
    phase = Phase.NATIVE_SENSITIVITY if native else Phase.SENSITIVITY
    seconds = (_ROUGH_SHARE if is_rough else _SHARE_OF_BUDGET) * clock.budget_s
    noise: dict[Probe, float] = {}
    meter = None
    for forms in _variants(probes):
        if not ((is_needed and not noise) or clock.allows(phase)):
            break
        seconds = min(seconds, max(clock.left_for(phase), 0) / 2)
        meter = meter or _Meter(plan, builder, native, seconds)
        noise |= {(name, forms[name]): its for name, its in meter.of(forms, phase, seconds).items()}
    return noise


def _variants(probes: Sequence[Probe]) -> list[dict[str, LayerPlan]]:
    """Each layer's first form, then its second, and so on."""
    variants: list[dict[str, LayerPlan]] = []
    for name, form in probes:
        if all(name in each for each in variants):
            variants.append({})
        next(each for each in variants if name not in each)[name] = form
    return variants


@dataclass(frozen=True)
class _Block:
    stretch: int
    layers: tuple[str, ...]

    def halves(self, errors: Mapping[str, float]) -> Iterator["_Block"]:
        """Of about equal error, so that a layer which stands out is soon alone."""
        order = sorted(self.layers, key=errors.__getitem__, reverse=True)
        sums = np.cumsum([errors[name] for name in order])
        count = min(int(np.searchsorted(sums, sums[-1] / 2)) + 1, len(order) - 1)
        yield _Block(self.stretch, tuple(order[:count]))
        yield _Block(self.stretch, tuple(order[count:]))


class _Traced(NamedTuple):
    """One call of the float model."""

    sample: Sample
    tensors: Outputs
    want: Arrays


class _Meter:
    """It takes as many samples as let it measure the first blocks in half of the `seconds`."""

    def __init__(self, plan: Plan, builder: Builder, native: bool, seconds: float) -> None:
        self._builder, self._native = builder, native
        self._in_float = plan.with_layers(dict.fromkeys(plan.layers, FLOAT))
        self._source = source = builder.quantizer.float_model(plan.recovery.equalization)
        self._readout, probes = builder.job.workload.readout, builder.evaluator.probes()
        self._probes, model, layers = probes, self._readout.shown(source.model), source.layers
        if model is not source.model:
            layers = {name: each for name, each in every_layer(model).items() if name in layers}
        first = next(probes.calls)
        self._stretches = Stretches(
            model, layers, probes.tensors, first.load(), builder.job.scratch
        )
        started = time.monotonic()
        self._samples = [self._traced(0, first)]
        # On average, a probe runs half of the model.
        per_sample_s = _FIRST_BLOCKS * (time.monotonic() - started) / 2 / worker_count()
        held = (*self._samples[0].tensors.values(), *self._samples[0].want.values())
        size = sum(getattr(each, "nbytes", 0) for each in held)
        count = min(seconds / 2 / per_sample_s, _TRACED_BYTES / max(size, 1), _MOST_SAMPLES)
        # The first samples take different branches, and so may those that follow.
        fewest = _FEWEST_SAMPLES * (4 if any(x.within for x in source.layers.values()) else 1)
        others = enumerate(islice(probes.calls, max(int(count), fewest) - 1), 1)
        self._samples += parallel_map(lambda each: self._traced(*each), others)

    def _traced(self, draw: int, sample: Sample) -> _Traced:
        tensors = self._stretches.trace(sample.load(), draw)
        return _Traced(sample, tensors, as_arrays(self._read(sample, tensors)))

    def _read(self, sample: Sample, tensors: Outputs) -> Outputs:
        return self._readout(sample, {name: tensors[name] for name in self._probes.tensors})

    def of(self, forms: Mapping[str, LayerPlan], phase: Phase, seconds: float) -> dict[str, float]:
        started, clock = time.monotonic(), self._builder.job.clock
        self._builder.quantizer.prepare(self._in_float.with_layers(forms))
        blocks, measure = self._first_blocks(forms), partial(self._noise_of, forms)
        noise = dict(zip(blocks, parallel_map(measure, blocks), strict=True))
        noisiest = sorted(blocks, key=noise.__getitem__, reverse=True)
        errors = self._own_errors(forms, noisiest, until=time.monotonic() + seconds / 2)
        tolerated = min(sum(noise.values()) / 4, tolerated_noise(self._builder.job.limits))
        least = _WORTH_HALVING * tolerated
        for _ in range((_MOST_PROBES - len(blocks)) // 2):
            noisy = [block for block in noise if len(block.layers) > 1 and noise[block] > least]
            if not noisy or time.monotonic() - started > 2 * seconds or not clock.allows(phase):
                break
            worst = max(noisy, key=noise.__getitem__)
            halves = [*worst.halves(errors)]
            del noise[worst]
            noise |= zip(halves, parallel_map(measure, halves), strict=True)
        return {
            name: its * errors[name] / sum(errors[each] for each in block.layers)
            for block, its in noise.items()
            for name in block.layers
        }

    def _first_blocks(self, forms: Mapping[str, LayerPlan]) -> list[_Block]:
        """A stretch each. One that could not be cut, such as a large If, has several."""
        size = 1 if len(forms) <= _FIRST_BLOCKS else math.ceil(2 * len(forms) / _FIRST_BLOCKS)
        blocks, seen, layers = [], set(), self._source.layers
        large = _LARGE_SHARE * sum(layers[name].size for name in forms)
        for index, stretch in enumerate(self._stretches.all):
            names = [name for name in stretch.layers if name in forms and name not in seen]
            seen.update(names)
            blocks += [_Block(index, (name,)) for name in names if layers[name].size >= large]
            names = [name for name in names if layers[name].size < large]
            starts = range(0, len(names), size)
            blocks += [_Block(index, tuple(names[at : at + size])) for at in starts]
        return blocks

    def _noise_of(self, forms: Mapping[str, LayerPlan], block: _Block) -> float:
        plan = self._in_float.with_layers({name: forms[name] for name in block.layers})
        stretch = self._stretches.all[block.stretch]
        run = self._open(self._builder.quantizer.write(stretch.model, plan), stretch.outputs)

        def noise_in(draw: int, each: _Traced) -> float:
            changed = self._stretches.rerun(block.stretch, run, each.tensors, draw)
            return self._probes.noise_in(each.want, self._read(each.sample, each.tensors | changed))

        try:
            return float(np.mean([noise_in(*each) for each in enumerate(self._samples)]))
        except RuntimeRefusalError:  # The error changed a length or an index.
            return _RUINED

    def _own_errors(
        self, forms: Mapping[str, LayerPlan], blocks: Sequence[_Block], until: float
    ) -> dict[str, float]:
        """Each layer's noise at its own output, on one sample. A typical one where not known."""
        shared: dict[int, list[str]] = defaultdict(list)
        for block in (block for block in blocks if len(block.layers) > 1):
            shared[block.stretch] += block.layers
        found = parallel_map(
            lambda each: self._errors_in(*each, forms) if time.monotonic() < until else {},
            shared.items(),
        )
        errors = {name: error for each in found for name, error in each.items() if error > 0}
        return dict.fromkeys(forms, float(np.median([*errors.values()] or [1]))) | errors

    def _errors_in(
        self, index: int, names: Sequence[str], forms: Mapping[str, LayerPlan]
    ) -> dict[str, float]:
        builder, stretch, layers = self._builder, self._stretches.all[index], self._source.layers
        plan = self._in_float.with_layers(forms)
        in_reach = (name for name in names if layers[name].node.graph is self._source.model.graph)
        alone = {name: builder.quantizer.build_layer(name, plan) for name in in_reach}
        ends = (v for each in alone.values() for v in (*each.graph.inputs, *each.graph.outputs))
        tap = Tap(stretch.model, dict.fromkeys(map(name_of, ends)), builder.job.scratch)
        tensors, errors = tap(stretch.feed_from(self._samples[0].tensors)), {}
        for name, model in alone.items():
            end = name_of(model.graph.outputs[0])
            feed = {each: tensors[each] for each in map(name_of, model.graph.inputs)}
            with suppress(RuntimeRefusalError), np.errstate(all="ignore"):
                wanted = tensors[end].astype(np.float32, copy=False)
                error = np.square(self._open(model, [end])(feed)[end] - wanted).sum()
                errors[name] = min(float(error / np.square(wanted).sum()), _RUINED)
        return errors

    def _open(self, model: ir.Model, outputs: Sequence[str]) -> Tap:
        library = library_path() if self._native else None
        runnable = lower(model).model if self._native else model
        return Tap(runnable, outputs, self._builder.job.scratch, library, self._builder.simulator)
