"""What a language model writes after the start of a text.

The evaluation only leads a model along known texts, so these are the one kind of example for which
models run again.
"""

import time
from collections.abc import Sequence
from functools import cached_property

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.report.examples import Texts
from fusewright.optimizer.reporting.examples.vocabulary import Vocabulary, one_line
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Run, run_of
from fusewright.optimizer.workload.decoder import Decoding
from fusewright.optimizer.workload.origins import KEPT_CHARACTERS, Speller
from fusewright.optimizer.workload.samples import Sample, text_of

_PROMPT_TOKENS, _NEW_TOKENS = 32, 24
# For the original to write one text. The other model then writes as many tokens.
_SECONDS = 2.0


class Continuations:
    """The original's are kept, since two delivered models may share a sample."""

    def __init__(self, job: Job, vocabulary: Vocabulary) -> None:
        self._job, self._vocabulary = job, vocabulary
        self._written: dict[tuple[int, ...], list[int]] = {}
        self._opened: tuple[Sequence[Model], list[Run]] = ((), [])

    def of(self, sample: Sample, files: Sequence[Model]) -> tuple[str, Texts | None]:
        """The prompt, and unless the deadline is near, what both models make of it."""
        spell = self._vocabulary.speller(sample) or (lambda tokens: " ".join(map(str, tokens)))
        prompt = _prompt_of(sample, spell)
        shown = one_line(spell(prompt)[::-1], KEPT_CHARACTERS)[::-1]  # Its end matters.
        if self._job.clock.is_late or self._job.clock.must_finish:
            return shown, None
        if prompt not in self._written:
            self._written[prompt] = self._write(self._original, prompt, _NEW_TOKENS, _SECONDS)
        if self._opened[0] != files:
            self._opened = (), []  # Its memory is needed for the next.
            self._opened = files, _open(files, self._job.search_runtime, optimize=True)
        wanted = self._written[prompt]
        most = _NEW_TOKENS if wanted[-1] in self._vocabulary.ends else len(wanted)
        given = self._write(self._opened[1], prompt, most, 5 * _SECONDS)
        original, optimized = (one_line(spell(each)) for each in (wanted, given))
        return shown, Texts(kind="continuations", original=original, optimized=optimized)

    @cached_property
    def _original(self) -> list[Run]:
        parts = self._job.workload.parts or [self._job.workload]
        return _open([(each.source.path, None) for each in parts], CPU, optimize=False)

    def _write(
        self, runs: Sequence[Run], prompt: Sequence[int], most: int, seconds: float
    ) -> list[int]:
        """Greedily."""
        assert self._job.workload.decoder is not None
        decoding = Decoding(self._job.workload.decoder, runs[0], runs[-1], {})
        end, tokens = time.monotonic() + seconds, [int(decoding.take(prompt)[-1].argmax())]
        while len(tokens) < most and tokens[-1] not in self._vocabulary.ends:
            if time.monotonic() > end:
                break
            try:
                tokens.append(int(decoding.take(tokens[-1:])[-1].argmax()))
            except RuntimeRefusalError:  # It has no more positions.
                break
        return tokens


def _open(files: Sequence[Model], runtime: Runtime, optimize: bool) -> list[Run]:
    return [run_of(runtime.open(path, ops_library=lib, optimize=optimize)) for path, lib in files]


def _prompt_of(sample: Sample, spell: Speller) -> tuple[int, ...]:
    """Up to the first half of what was judged, and if it can be, to the end of a word."""
    text = text_of(sample)
    tokens = [*map(int, text.tokens)]
    longest = text.given + min((len(tokens) - text.given) // 2, _PROMPT_TOKENS)

    def ends_a_word(length: int) -> bool:
        return spell(tokens[: length + 1]).startswith(spell(tokens[:length]) + " ")

    lengths = range(longest, (text.given + longest) // 2, -1)
    return (*tokens[: next(filter(ends_a_word, lengths), longest)],)
