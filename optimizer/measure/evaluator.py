"""Runs saved models on held-out or evaluation samples, and has them judged against the original."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.graph.extract import values_by_name
from fusewright.optimizer.measure.fidelity import Assessment, Judge
from fusewright.optimizer.measure.glimpses import Glimpses
from fusewright.optimizer.measure.inner_tensors import InnerTensors
from fusewright.optimizer.measure.metrics.catalogue import choose_metrics
from fusewright.optimizer.measure.metrics.metric import CustomMetric
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.rows import find_rows
from fusewright.optimizer.measure.traits import without_masks
from fusewright.optimizer.process.parallel import map_ahead, threads_per_worker
from fusewright.optimizer.runtimes.noise import draws_noise
from fusewright.optimizer.runtimes.outputs import Arrays, as_arrays
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import Outputs, RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Run, Tap
from fusewright.optimizer.workload.drivers.batches import BATCH, Batches
from fusewright.optimizer.workload.drivers.call import CannotDriveError, Driver
from fusewright.optimizer.workload.drivers.stream import Stream
from fusewright.optimizer.workload.readouts import AS_THEY_ARE, Readout
from fusewright.optimizer.workload.samples import Sample, feeds_of
from fusewright.optimizer.workload.workload import Workload

# The original's own results may move by 50 dB under the signal, and still count as the same.
_SAME_RESULTS = 1e-5
_FORGOTTEN = 1e-2
_SAMPLES_COMPARED, _BATCHES_COMPARED = 8, 4
# As a share of an output's whole range.
_NOTICEABLE = 1e-3


class Asked(NamedTuple):
    """What decides the metrics, beside the task."""

    limited: Collection[str] = ()
    custom: CustomMetric | None = None


class _Use(NamedTuple):
    """A driver, and the judge that holds the original's results under it."""

    driver: Driver
    judge: Judge

    def results(self, run: Run, readout: Readout) -> Iterator[Outputs]:
        samples = self.judge.reference.samples
        return _read(readout, samples, self.driver.drive(run, samples, self.judge.reference))


class Probes(NamedTuple):
    """Plain calls, for a search to try changes on."""

    calls: Iterator[Sample]
    """A state in them is one that the original reached."""
    tensors: Collection[str]
    """Those that are judged."""
    noise_in: Callable[[Arrays, Outputs], float]


class Evaluator:
    """Holds the reference for one set of samples: the original, run without optimizations.

    The inner tensors come from `fused`, since every candidate keeps its names.
    """

    def __init__(
        self,
        workload: Workload,
        fused: ir.Model,
        inner: InnerTensors,
        samples: Sequence[Sample],
        asked: Asked,
        scratch: Path,
        is_final: bool = False,
    ) -> None:
        """If it `is_final`, a copy of a model runs only the calls that the very file cannot.

        It then also leaves glimpses of each model in `scratch`.
        """
        scratch.mkdir(parents=True, exist_ok=True)
        self.samples, self.inner = samples, inner.tensors
        self._workload, self._source = workload, workload.source
        self._fused, self._inner, self._asked, self._scratch = fused, inner, asked, scratch
        self._readout, self._is_final = workload.readout, is_final
        self._is_random = draws_noise(self._source.model)
        first, *self._further = workload.drivers
        original = self._original()
        steps = first.steps(original, samples)
        self._first = self._use_of(
            first, steps, _blaming_samples(first.drive(original, steps), steps)
        )
        self._uses: dict[str, _Use | None] = {}
        self.judge = self._first.judge

    def evaluate(
        self,
        path: Path,
        model: ir.Model | None = None,
        ops_library: Path | None = None,
        runtime: Runtime = CPU,
        is_promising: Callable[[Assessment], bool] = lambda assessment: True,
        tried: Assessment | None = None,
    ) -> Assessment:
        """With default session options. `model` shows the inside of `path`, if that is lossy.

        A lossy model is run by every driver, and the worst figure of each metric counts. One that
        only repeats the single calls is left out unless the model `is_promising`. `tried` is what
        an earlier call gave that left those out.
        """
        opened = cache(lambda: self._open(path, model, ops_library, runtime))
        is_shown = self._is_final and self._workload.shows_samples
        assessment = tried or self.judge.assess(
            self._first.results(opened(), self._readout),
            Glimpses(self._scratch, [path]) if is_shown else None,
        )
        for driver in self._further:
            is_due = not tried if driver.changes_results else is_promising(assessment)
            if is_due and model is not None and driver.can_affect(model):
                with suppress(CannotDriveError):  # It may select other rows than the original.
                    if use := self._use(driver.name):
                        judged = use.judge.assess(use.results(opened(), self._readout))
                        assessment = assessment.or_worse(judged, driver)
        return assessment

    def moves_in_batches(
        self, path: Path, ops_library: Path | None, runtime: Runtime
    ) -> dict[str, float]:
        """The most that each float output changes when others join the batch, if noticeably."""
        if (batches := self._use(Batches.name)) is None:
            return {}
        run, floats = self._open(path, None, ops_library, runtime), self.judge.float_outputs
        moves = dict.fromkeys(floats, 0.0)
        samples = self.samples[: _BATCHES_COMPARED * BATCH]
        together = batches.driver.drive(run, samples, islice(self.judge.reference, len(samples)))
        singles = map_ahead(run, feeds_of(samples), repeat(0))
        for alone, among in zip(map(as_arrays, singles), together, strict=True):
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
        if (stream := self._use(Stream.name)) is None:
            return False
        reference, half = stream.judge.reference, len(stream.judge.reference) // 2
        driver = Stream(self._workload.inputs.feedback, first_step=half)
        late = driver.drive(self._original(), reference.samples[half:])
        ((want, got),) = deque(zip(islice(reference, half, None), late, strict=True), maxlen=1)
        return stream.judge.noise_in(want, got) > _FORGOTTEN

    def probes(self) -> Probes:
        stream = self._use(Stream.name) if self._workload.inputs.placeholders else None
        driver, judge = stream or self._first
        tensors = [*self._readout.needs(self._source.outputs), *self.inner, *self._inner.counts]
        return Probes(
            driver.calls(judge.reference.samples, judge.reference), tensors, judge.noise_in
        )

    def _use(self, name: str) -> _Use | None:
        """None where the original cannot be driven that way."""
        if name not in self._uses:
            variants = (v for each in self._further if each.name == name for v in each.variants())
            self._uses[name] = next(filter(None, map(self._try_on_original, variants)), None)
        return self._uses[name]

    def _try_on_original(self, driver: Driver) -> _Use | None:
        with suppress(RuntimeRefusalError, CannotDriveError):
            path, is_new = self._source.path, driver.changes_results
            original = self._original() if is_new else self._open(path, None, None, CPU)
            steps = driver.steps(original, self.samples)
            if is_new:
                return self._use_of(driver, steps, driver.drive(original, steps))
            use = _Use(driver, self.judge)
            first = steps[:_SAMPLES_COMPARED]
            results = driver.drive(original, first, islice(self.judge.reference, len(first)))
            results = _read(self._readout, first, results)
            if max(map(self.judge.noise_in, self.judge.reference, results)) <= _SAME_RESULTS:
                return use
        return None

    def _original(self) -> Run:
        inside = Tap(self._fused, [*self.inner, *self._inner.counts], self._scratch)
        return _joined(inside, self._outputs_of(self._source.path, None, CPU, optimize=False))

    def _open(self, path: Path, model: ir.Model | None, library: Path | None, at: Runtime) -> Run:
        outputs = self._outputs_of(path, library, at, optimize=True)
        if model is None:
            return outputs
        present = values_by_name(model)
        names = [name for name in self.inner if name in present]
        return _joined(Tap(model, names, self._scratch, library, at), outputs)

    def _outputs_of(self, path: Path, library: Path | None, at: Runtime, optimize: bool) -> Run:
        outputs, readout, threads = self._source.outputs, self._readout, threads_per_worker()

        def as_saved() -> Run:
            session = at.open(path, threads=threads, ops_library=library, optimize=optimize)
            return lambda feed, draw: session.run(feed, outputs)

        if not (self._is_random or readout.hides_results):
            return as_saved()
        is_source = path == self._source.path and not self._is_random
        model = self._source.model if is_source else ir.load(path.absolute(), "protobuf")
        model.graph.sort()
        copy = Tap(readout.shown(model), outputs, self._scratch, library, at, optimize=optimize)
        if self._is_random or not (self._is_final and optimize):
            return copy
        saved = as_saved()
        return lambda feed, draw: (copy if readout.needs_showing(feed) else saved)(feed, draw)

    def _use_of(self, driver: Driver, steps: Sequence[Sample], results: Iterable[Outputs]) -> _Use:
        inner, (limited, custom), task = self._inner, self._asked, self._workload.task
        hidden = [*self.inner, *(n for n in inner.counts if n not in self._source.outputs)]
        results = _read(self._readout, steps, results)
        reference = Reference(steps, results, self._scratch / driver.name, hidden)
        rows = find_rows(reference, inner.selected)
        metrics = choose_metrics(task, limited, reference, custom, rows, inner.selected)
        return _Use(driver, Judge(reference, metrics, rows, self.inner, driver.samples_alike))


def _read(
    readout: Readout, samples: Sequence[Sample], results: Iterable[Outputs]
) -> Iterator[Outputs]:
    return iter(results) if readout is AS_THEY_ARE else map_ahead(readout, samples, results)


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
