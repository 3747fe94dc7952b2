"""The calls that a job times for a decoder: a prompt, and one of the steps that follow it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fusewright.optimizer.errors import BadInputError, InvalidOptionsError, UnsupportedModelError
from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.options import InputShapes, Options
from fusewright.optimizer.runtimes.calls import Buffers, Call
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.decoder import Decoder, Decoding, Role
from fusewright.optimizer.workload.samples import Text
from fusewright.optimizer.workload.shapes import fits, spelled
from fusewright.optimizer.workload.states import first_state

PREFILL, DECODE = "prefill", "decode"


@dataclass(frozen=True)
class DecodingCases:
    decoder: Decoder
    text: Text
    """A typical one. It is repeated where a call needs more tokens."""
    prompt: Run
    step: Run
    """The original, which writes the cache that a step is timed on, and tries each call."""
    parts: tuple[str, str] = ("", "")
    """The files for the prompt and for the steps."""
    shares_buffers: bool = False

    def timed(self, options: Options, prompt: int, past: int, steps: int) -> dict[str, Feed]:
        """A `prompt` of so many tokens and `steps` on a cache of `past`, or as `shapes` say."""
        batch = options.batch_size or 1
        sizes = [(batch, 0, prompt), (batch, past, 1)]
        sizes = [*map(self._sizes_in, options.timing_shapes)] or sizes
        cases: dict[str, Feed] = {}
        for batch, past, count in sizes:
            is_step = past > 0 and count == 1
            name = DECODE if is_step else PREFILL
            number = 1 + sum(each.startswith(name) for each in cases)
            try:
                call = self._call(batch, past, count, steps if is_step else 1)
            except RuntimeRefusalError as error:
                raise _refusal(options, f"{batch} x {count} tokens after {past}", error) from None
            cases[f"{name} {number}" if number > 1 else name] = call
        return cases

    def _call(self, batch: int, past: int, count: int, repeats: int) -> Call:
        tokens = np.resize(self.text.tokens[:-1], past + count)
        context = {name: x.repeat(batch, axis=0) for name, x in self.text.context().items()}
        decoding = Decoding(self.decoder, self.prompt, self.step, context, batch)
        if past:
            decoding.take(tokens[:past])
        feed = decoding.feed_for(tokens[past:])
        decoding.take(tokens[past:])
        buffers = self._buffers(feed, decoding.memory) if self.shares_buffers else None
        part = self.parts[past > 0]
        return Call(feed, repeats=repeats, tokens=batch * count, part=part, buffers=buffers)

    def _buffers(self, feed: Feed, after: Feed) -> Buffers:
        """As GenAI binds them: with room for the new tokens, which are then written in place.

        A state of one size, such as a Conv's in a hybrid model, is not shared.
        """
        buffers = {}
        for output, name in self.decoder.cache.items():
            if (room := np.subtract(after[name].shape, feed[name].shape)).any():
                buffers[name, output] = np.pad(feed[name], [(0, more) for more in room])
        return buffers

    def _sizes_in(self, shapes: InputShapes) -> tuple[int, int, int]:
        """The batch, the tokens in the cache, and the new ones. One cache stands for all."""
        specs = {spec.name: spec for spec in self.decoder.step_inputs}
        for name, shape in shapes.items():
            if name not in specs or not fits(specs[name], shape):
                raise InvalidOptionsError(
                    f"The option `shapes` gives '{name}' the shape {shape}, but the decoder takes "
                    f"{listed(f'{x.name} {spelled(x.shape)}' for x in specs.values())}."
                )
        by_role = {Role.of(name): shape for name, shape in shapes.items()}
        batch, count = by_role.get(Role.TOKENS, (0, 0))
        pasts = {*self._cached_tokens(shapes)}
        pasts |= {by_role[Role.MASK][-1] - count} if Role.MASK in by_role else set()
        if not (batch and count) or len(pasts) > 1 or min(pasts, default=0) < 0:
            raise InvalidOptionsError(
                f"The option `shapes` does not describe one call of a decoder: {shapes}. Give the "
                "shape of the new tokens, and for a step that of a cache or of the mask, which "
                "spans both."
            )
        return batch, max(pasts, default=0), count

    def _cached_tokens(self, shapes: InputShapes) -> Iterator[int]:
        for spec in self.decoder.step_inputs:
            if spec.name in shapes and Role.of(spec.name) is None and "encoder" not in spec.name:
                empty = first_state(spec, 1, self.decoder.head_size).shape
                yield from (size for size, x in zip(shapes[spec.name], empty, strict=True) if not x)


def _refusal(options: Options, call: str, error: RuntimeRefusalError) -> BadInputError:
    cause = f"The decoder does not run on {call}: {error}"
    if options.batch_size or options.shapes:
        fix = "Leave batch_size out." if options.batch_size else "Choose other shapes."
        return InvalidOptionsError(f"{cause} {fix}")
    return UnsupportedModelError(
        f"{cause} Check the option `state`, or send one file with the calls of a real run as "
        "arrays, with every input."
    )
