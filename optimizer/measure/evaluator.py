"""Runs saved models on held-out or evaluation samples, and has them judged against the original."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.graph.extract import values_by_name
from fusewright.optimizer.measure.fidelity import FED_BACK, IN_BATCHES, Assessment, Judge
from fusewright.optimizer.measure.insides import Insides
from fusewright.optimizer.measure.metrics.catalogue import choose_metrics
from fusewright.optimizer.measure.metrics.metric import CustomMetric
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.rows import find_rows
from fusewright.optimizer.measure.traits import without_masks
from fusewright.optimizer.options import Task
from fusewright.optimizer.runtimes.noise import draws_noise
from fusewright.optimizer.runtimes.outputs import Arrays, as_arrays
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import Feed, Outputs, RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Run, Tap
from fusewright.optimizer.workload.drivers.batches import BATCH, batch_axes, batched, shares_scales
from fusewright.optimizer.workload.drivers.stream import STEPS_ALIKE, carried, steps_of, streamed
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.samples import Sample, feeds_of
from fusewright.optimizer.workload.states import InputUse

# The original's own results may move by 50 dB under the signal, and still count as the same.
_SAME_RESULTS = 1e-5
_FORGOTTEN = 1e-2
_SAMPLES_FOR_MOVES = 8 * BATCH
# As a share of an output's whole range.
_NOTICEABLE = 1e-3


class Asked(NamedTuple):
    """What decides the metrics."""

    task: Task = "generic"
    limited: Collection[str] = ()
    custom: CustomMetric | None = None


class Evaluator:
    """Holds the reference for one set of samples: the original, run without optimizations.

    The inner tensors come from `fused`, since every candidate keeps its names.
    """

    def __init__(
        self,
        source: SourceModel,
        fused: ir.Model,
        insides: Insides,
        samples: Sequence[Sample],
        use: InputUse,
        asked: Asked,
        scratch: Path,
    ) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self.samples, self.inner = samples, insides.tensors
        self._source, self._fused, self._insides, self._use = source, fused, insides, use
        self._asked = asked
        self._scratch = scratch
        self._is_random = draws_noise(source.model)
        results = map(self._original(), feeds_of(samples), count())
        self.judge = self._judge_of(samples, _blaming_samples(results, samples), "reference")

    def evaluate(
        self,
        path: Path,
        model: ir.Model | None = None,
        ops_library: Path | None = None,
        runtime: Runtime = CPU,
        is_promising: Callable[[Assessment], bool] = lambda assessment: True,
    ) -> Assessment:
        """With default session options. `model` shows the inside of `path`, if that is lossy.

        A lossy model is also run as a stream if it has a state, and, if it `is_promising`, in
        batches where those can change its results. The worst figure of each metric counts.
        """
        run = self._open(path, model, ops_library, runtime)
        assessment = self.judge.assess(map(run, feeds_of(self.samples), count()))
        if model is not None and (stream := self._stream):
            results = streamed(run, stream.reference.samples, self._use.feedback)
            assessment = assessment.or_worse(stream.assess(results), FED_BACK)
        lacks_padding = any("mask" in name.lower() for name in self._use.settings)
        may_differ = model is not None and (shares_scales(model) or lacks_padding)
        if may_differ and is_promising(assessment):
            with suppress(ValueError):  # A candidate may select other rows than the original.
                if self._pads is not None:
                    in_batches = self.judge.assess(self._batched(run, self._pads))
                    assessment = assessment.or_worse(in_batches, IN_BATCHES)
        return assessment

    def moves_in_batches(
        self, path: Path, ops_library: Path | None, runtime: Runtime
    ) -> dict[str, float]:
        """The most that each float output changes when others join the batch, if noticeably."""
        run, floats = self._open(path, None, ops_library, runtime), self.judge.float_outputs
        moves = dict.fromkeys(floats, 0.0)
        pairs = zip(feeds_of(self.samples), self._batched(run, bool(self._pads)), strict=True)
        for feed, among in islice(pairs, _SAMPLES_FOR_MOVES):
            alone = as_arrays(run(feed, 0))
            for name in (name for name in floats if alone[name].shape == among[name].shape):
                distance = np.abs(without_masks(among[name]) - without_masks(alone[name]))
                moves[name] = float(distance.max(initial=moves[name]))
        spans = {name: each.high - each.low for name, each in self.judge.reference.outputs.items()}
        return {name: move for name, move in moves.items() if move > _NOTICEABLE * spans[name]}

    @cached_property
    def keeps_errors(self) -> bool:
        """Whether the original, started halfway through the stream, still differs at its end.

        Such a state forgets no error either, so no stream of one length can vouch for a longer one.
        """
        if self._stream is None:
            return False
        reference, half = self._stream.reference, len(self._stream.reference) // 2
        late = streamed(self._original(), reference.samples[half:], self._use.feedback, half)
        ((want, got),) = deque(zip(islice(reference, half, None), late, strict=True), maxlen=1)
        return self._stream.noise_in(want, got) > _FORGOTTEN

    def probes(self) -> tuple[Judge, Iterator[tuple[Feed, Arrays]]]:
        """Feeds with the original's results. A state is one that the original reached."""
        judge = self._stream if self._use.placeholders and self._stream else self.judge
        feeds, wanted = feeds_of(judge.reference.samples), iter(judge.reference)
        if judge is self.judge:
            return judge, zip(feeds, wanted, strict=True)
        states = chain([{}], (carried(want, self._use.feedback) for want in judge.reference))
        return judge, (({**f, **s}, w) for f, s, w in zip(feeds, states, wanted, strict=False))

    def _original(self) -> Run:
        inside = Tap(self._fused, [*self.inner, *self._insides.counts], self._scratch)
        return _joined(inside, self._outputs_of(self._source.path, None, CPU, optimize=False))

    def _open(self, path: Path, model: ir.Model | None, library: Path | None, at: Runtime) -> Run:
        outputs = self._outputs_of(path, library, at, optimize=True)
        if model is None:
            return outputs
        present = values_by_name(model)
        names = [name for name in self.inner if name in present]
        return _joined(Tap(model, names, self._scratch, library, at), outputs)

    def _outputs_of(self, path: Path, library: Path | None, at: Runtime, optimize: bool) -> Run:
        outputs = self._source.outputs
        if self._is_random:
            model = ir.load(path.absolute(), "protobuf")
            model.graph.sort()
            return Tap(model, outputs, self._scratch, library, at, optimize=optimize)
        session = at.open(path, ops_library=library, optimize=optimize)
        return lambda feed, draw: session.run(feed, outputs)

    def _judge_of(
        self, samples: Sequence[Sample], results: Iterable[Outputs], name: str, alike: int = 1
    ) -> Judge:
        insides, (task, limited, custom) = self._insides, self._asked
        hidden = [*self.inner, *(n for n in insides.counts if n not in self._source.outputs)]
        reference = Reference(samples, results, self._scratch / name, hidden)
        rows = find_rows(reference, insides.selected)
        metrics = choose_metrics(task, limited, reference, custom, rows, insides.selected)
        return Judge(reference, metrics, rows, self.inner, alike)

    @cached_property
    def _stream(self) -> Judge | None:
        """None where the original cannot run on its own state, or where that grows without end."""
        if not self._use.feedback:
            return None
        steps, run = steps_of(self.samples), self._original()
        try:
            first, second = streamed(run, [steps[0]] * 2, self._use.feedback)
            if any(first[name].shape != second[name].shape for name in self._use.feedback):
                return None
            results = streamed(run, steps, self._use.feedback)
            return self._judge_of(steps, results, "stream", STEPS_ALIKE)
        except RuntimeRefusalError:
            return None

    @cached_property
    def _pads(self) -> bool | None:
        """Whether the original ignores padding. None if it has no batches of independent rows."""
        if not batch_axes(self._source.inputs, self._use.settings) or len(self.samples) < 2:
            return None
        run = self._open(self._source.path, None, None, CPU)
        for pads in (True, False):
            try:
                results = islice(self._batched(run, pads), 2 * BATCH)
                noise = list(map(self.judge.noise_in, self.judge.reference, results))
            except (RuntimeRefusalError, ValueError):
                continue
            if max(noise) <= _SAME_RESULTS:
                return pads
        return None

    def _batched(self, run: Run, pads: bool) -> Iterator[Arrays]:
        axes = batch_axes(self._source.inputs, self._use.settings)
        samples = zip(feeds_of(self.samples), self.judge.reference, strict=True)
        return batched(run, samples, axes, pads)


def _joined(first: Run, second: Run) -> Run:
    return lambda feed, draw: first(feed, draw) | second(feed, draw)


def _blaming_samples(results: Iterator[Outputs], samples: Sequence[Sample]) -> Iterator[Outputs]:
    for sample in samples:
        try:
            yield next(results)
        except RuntimeRefusalError as error:
            raise InvalidSamplesError(
                f"The model does not run on {sample.name}: {error} Remove or correct that sample."
            ) from None
