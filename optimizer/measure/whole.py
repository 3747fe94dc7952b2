"""Judges the parts of a model together, from a sample to the text that they write."""

from collections.abc import Sequence
from itertools import repeat
from pathlib import Path

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.measure.evaluator import Asked
from fusewright.optimizer.measure.fidelity import Judge
from fusewright.optimizer.measure.glimpses import Glimpses
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.measure.metrics.catalogue import choose_metrics
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.process.parallel import map_ahead, threads_per_worker
from fusewright.optimizer.report import Fidelity
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import Feed, Outputs, RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Run, run_of
from fusewright.optimizer.workload.decoder import Decoding
from fusewright.optimizer.workload.readouts import TOKENS, predictions, transcribed
from fusewright.optimizer.workload.samples import Sample, Text, text_of
from fusewright.optimizer.workload.workload import Workload


class WholeEvaluator:
    """Holds the reference on the evaluation samples: the original, run without optimizations.

    Each model writes a text of its own, and is also led along the original's.
    """

    def __init__(self, workload: Workload, asked: Asked, scratch: Path) -> None:
        """It leaves glimpses of each model in `scratch`."""
        scratch.mkdir(parents=True, exist_ok=True)
        self._workload, self._scratch, samples = workload, scratch, workload.roles.evaluation
        original = self._open([(x.source.path, None) for x in workload.parts], CPU, optimize=False)
        results = map_ahead(self._result, repeat(original), samples)
        try:
            self._reference = reference = Reference(samples, results, scratch / "whole")
        except RuntimeRefusalError as error:
            raise InvalidSamplesError(
                f"The model does not run on an evaluation sample: {error} Remove or correct it."
            ) from None
        metrics = choose_metrics(workload.task, asked.limited, reference, asked.custom)
        self._judge = Judge(reference, metrics)

    def evaluate(self, parts: Sequence[Model], runtime: Runtime = CPU) -> Fidelity:
        """With default session options. The files are in the order of the workload's parts."""
        runs, reference = self._open(parts, runtime, optimize=True), self._reference
        results = map_ahead(self._result, repeat(runs), reference.samples, reference)
        glimpses = Glimpses(self._scratch, [path for path, _ in parts])
        return self._judge.assess(
            results, glimpses if self._workload.shows_samples else None
        ).fidelity

    def _open(self, parts: Sequence[Model], runtime: Runtime, optimize: bool) -> list[Run]:
        threads = threads_per_worker()
        return [
            run_of(runtime.open(path, threads=threads, ops_library=library, optimize=optimize))
            for path, library in parts
        ]

    def _result(self, runs: Sequence[Run], sample: Sample, want: Outputs | None = None) -> Outputs:
        decoder, generation = self._workload.decoder, self._workload.generation
        assert decoder is not None
        prompt, step = runs[generation is not None], runs[-1]
        context: Feed = {}
        if generation is None:
            text, written = text_of(sample), {}
        else:
            context = generation.context(feed := sample.load(), runs[0](feed, 0))
            own = generation.write(Decoding(decoder, prompt, step, context))
            text = Text(want[TOKENS], own.given) if want else own
            written = transcribed(generation.spell(own.tokens), sample)
        logits = Decoding(decoder, prompt, step, context).follow(text, decoder.judged_steps)
        return predictions(str(decoder.logits), logits, text) | written
