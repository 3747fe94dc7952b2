"""Foresees the shapes of all calls that a job makes on its target, before any engine is built."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np

from fusewright.optimizer.runtimes.calls import weights_of
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session
from fusewright.optimizer.runtimes.shape_profile import ExpectedCalls, FreeInputs
from fusewright.optimizer.runtimes.tap import run_of
from fusewright.optimizer.workload.decoder import Decoder, Decoding, Role
from fusewright.optimizer.workload.drivers.batches import BATCH, Batches, padded_batch
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.samples import every_feed_of, feeds_of, text_of
from fusewright.optimizer.workload.states import first_state
from fusewright.optimizer.workload.workload import Workload

_OF_THE_ENCODER = re.compile("encoder|cross")
_REMEMBERED = (None, Role.ENCODED, Role.ENCODER_MASK)


def expected_calls(workload: Workload) -> ExpectedCalls:
    """Calibration samples run only on the stand-in, and so do not count."""
    parts = workload.parts or [workload]
    timed = [feed for part in parts for feed in _weightiest_first(part.timing_feeds)]
    fed = (
        _of_samples(workload, parts[0].source)
        if workload.generation or not workload.decoder
        else []
    )
    # An encoder of one fixed shape has no extremes.
    decoded = _of_decoding(workload, timed, fed or timed[:1]) if workload.decoder else []
    return ExpectedCalls(timed, [*fed, *decoded])


def _weightiest_first(feeds: Sequence[Feed]) -> list[Feed]:
    """Such as a decoder's step. Among equals it is the one of middling size."""
    weights = weights_of(feeds)
    equals = [feed for feed, weight in zip(feeds, weights, strict=True) if weight == max(weights)]
    equals.sort(key=lambda feed: sum(array.size for array in feed.values()))
    first = equals[len(equals) // 2]
    return [first, *(feed for feed in feeds if feed is not first)]


def _of_samples(workload: Workload, source: SourceModel) -> list[Feed]:
    if not (inputs := FreeInputs(source.model)):
        return []
    roles = workload.roles
    feeds = _extremes(inputs, every_feed_of([*roles.held_out, *roles.evaluation]))
    for driver in workload.drivers if not workload.parts else ():
        if isinstance(driver, Batches) and driver.can_affect(source.model):
            groups = (
                [*feeds_of(role[at : at + BATCH])]
                for role in (roles.held_out, roles.evaluation)
                for at in range(0, len(role), BATCH)
            )
            batches = _extremes(inputs, map(partial(padded_batch, axes=driver.axes), groups))
            feeds += _that_run(source, batches)
    return feeds


def _extremes(inputs: FreeInputs, feeds: Iterable[Feed]) -> list[Feed]:
    """The least and the largest on each axis."""
    records: dict[tuple[str, int, int], tuple[int, Feed]] = {}
    for feed in feeds:
        for name, sizes in inputs.extents(feed).items():
            for key, size in (
                ((name, at, way), way * x) for at, x in enumerate(sizes) for way in (1, -1)
            ):
                if key not in records or size > records[key][0]:
                    records[key] = size, feed
    return [*{id(feed): feed for _, feed in records.values()}.values()]


def _that_run(source: SourceModel, feeds: Sequence[Feed]) -> Iterator[Feed]:
    session = Session(source.path)
    for feed in feeds:
        with suppress(RuntimeRefusalError):
            session.run(feed)
            yield feed


def _of_decoding(workload: Workload, timed: Sequence[Feed], encoded: Sequence[Feed]) -> list[Feed]:
    """The shortest and the longest prompt, and the first and the last step of the longest text."""
    decoder, generation, roles = workload.decoder, workload.generation, workload.roles
    assert decoder is not None
    runs = [run_of(Session(part.source.path)) for part in workload.parts or [workload]]
    contexts: list[Feed] = [{}]
    if generation:
        longest = max(generation.longest, len(generation.opening) + 1)
        contexts = [generation.context(feed, runs[0](feed, 0)) for feed in encoded]
    else:
        longest = max(len(text_of(x).tokens) for x in chain(roles.held_out, roles.evaluation))
    tokens = np.resize(text_of(roles.held_out[0]).tokens[:-1], longest - 1)
    feeds = []
    for context in contexts:
        start = partial(Decoding, decoder, runs[generation is not None], runs[-1], context)
        feeds += [start().feed_for(tokens[:1]), start().feed_for(tokens)]
        for past in sorted({1, max(longest - 2, 1)}) if decoder.cache else ():
            with suppress(RuntimeRefusalError):  # No text need get as long as its rules allow.
                decoding = start()
                decoding.take(tokens[:past])
                feeds.append(decoding.feed_for(tokens[-1:]))
    if decoder.cache and decoder.prompt_inputs == decoder.step_inputs:
        feeds.append(_far_corner(decoder, [*timed, *feeds]))
    return feeds


def _far_corner(decoder: Decoder, feeds: Sequence[Feed]) -> Feed:
    """The longest prompt on the longest cache, with a mask that spans both.

    No job makes that call, but TensorRT checks that a profile's largest shapes fit each other.
    """
    specs = {spec.name: spec for spec in decoder.step_inputs}
    own = [feed for feed in feeds if feed.keys() == specs.keys()]
    largest = {name: np.max([feed[name].shape for feed in own], axis=0) for name in specs}
    memory = {
        name: np.zeros(largest[name], spec.dtype)
        for name, spec in specs.items()
        if Role.of(name) in _REMEMBERED
    }
    [tokens] = (largest[name] for name in specs if Role.of(name) is Role.TOKENS)
    pasts = (
        size
        for name in decoder.cache.values()
        if not _OF_THE_ENCODER.search(name)
        for size, at_first in zip(
            largest[name], first_state(specs[name], 1, decoder.head_size).shape, strict=True
        )
        if not at_first
    )
    return decoder.feed(np.zeros(tokens, np.int64), int(max(pasts, default=0)), memory)
