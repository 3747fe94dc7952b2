"""Runs a decoder along a known text, so that all models predict the same tokens.

Most of the text goes in as a prompt, which judges many tokens in one call. The rest follows step
by step, on the cache that the model itself wrote.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from fusewright.optimizer.process.parallel import map_ahead
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.runtimes.session import Outputs
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.decoder import Decoder, Decoding
from fusewright.optimizer.workload.drivers.call import Driver
from fusewright.optimizer.workload.samples import Sample, text_of


@dataclass(frozen=True)
class TeacherForced(Driver):
    decoder: Decoder
    last_steps: int
    prompt: Run | None = None
    """Another part of the export, where this model takes only steps."""

    name = "teacher-forced"

    def drive(
        self, run: Run, steps: Sequence[Sample], expected: Iterable[Arrays] = ()
    ) -> Iterator[Outputs]:
        return map_ahead(partial(self._follow, run), steps)

    def calls(self, steps: Sequence[Sample], expected: Iterable[Arrays]) -> Iterator[Sample]:
        """Layers that only steps run need steps, of which even the first few are spread out."""
        if not (self.decoder.steps_apart and self.last_steps):
            yield from steps
            return
        for turn, (number, text) in product(range(self.last_steps), enumerate(steps)):
            its = (text.load, *text.further) if self.prompt else text.further
            yield from () if self.prompt else [text]
            yield replace(text, load=its[(number + turn) % len(its)])

    def _follow(self, run: Run, sample: Sample) -> Outputs:
        text = text_of(sample)
        decoding = Decoding(self.decoder, self.prompt or run, run, text.context())
        return {str(self.decoder.logits): decoding.follow(text, self.last_steps)}
