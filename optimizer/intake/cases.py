"""The calls that a job times, for a model that takes one sample in one call."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle, islice

import numpy as np

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.intake.generated import feed_at_shapes
from fusewright.optimizer.options import Options
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session
from fusewright.optimizer.workload.drivers.batches import batch_axes, padded_batch
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.samples import Sample, feeds_of
from fusewright.optimizer.workload.shapes import signature

# Each stands for a third of the samples.
_SPREAD = {"short": 1 / 6, "typical": 1 / 2, "long": 5 / 6}
_WORTH_SPREADING = 1.25
_MOST_BATCHES = 24


def timed_cases(
    source: SourceModel,
    samples: Sequence[Sample],
    options: Options,
    settings: Sequence[str] = (),
    spread: bool = False,
) -> dict[str, Feed]:
    """At the shapes that were asked for, or else of middling size, or at the `spread` of sizes."""
    if options.batch_size:
        samples = _batches(source, samples, options.batch_size, settings)
    sizes = [sum(array.size for array in feed.values()) for feed in feeds_of(samples)]
    places = {
        name: sizes.index(sorted(sizes)[int(at * len(sizes))]) for name, at in _SPREAD.items()
    }
    typical = samples[places["typical"]].load()
    if options.timing_shapes:
        asked = enumerate(options.timing_shapes, 1)
        cases = {f"call {n}": feed_at_shapes(source, typical, shapes) for n, shapes in asked}
    elif spread and sizes[places["long"]] >= _WORTH_SPREADING * sizes[places["short"]]:
        cases = {name: samples[at].load() for name, at in places.items()}
    else:
        cases = {"call": typical}
    if options.timing_shapes or options.batch_size:
        _check_runs(source, cases, options)
    return cases


def _check_runs(source: SourceModel, cases: Mapping[str, Feed], options: Options) -> None:
    session = Session(source.path, optimize=False)
    for number, feed in enumerate(cases.values()):
        if feed and not any(array.size for array in feed.values()):
            raise InvalidOptionsError(
                f"The option `shapes` leaves nothing to compute: {options.timing_shapes[number]}. "
                "Give sizes above 0. Only a cache may be empty."
            )
        try:
            session.run(feed)
        except RuntimeRefusalError as error:
            if options.batch_size:
                raise InvalidOptionsError(
                    f"The model does not run on a batch of {options.batch_size}: {error} "
                    "Leave batch_size out."
                ) from None
            raise InvalidOptionsError(
                f"The model does not run at the shapes {options.timing_shapes[number]}: {error} "
                "Choose other shapes."
            ) from None


def _batches(
    source: SourceModel, samples: Sequence[Sample], size: int, settings: Sequence[str]
) -> list[Sample]:
    """Padded, as a server makes them of the requests that happen to meet."""
    if not (axes := batch_axes(source.inputs, settings)):
        raise InvalidOptionsError(
            f"The option batch_size needs a dynamic batch axis, but '{source.file_name}' takes "
            f"{signature(source.inputs)}. Leave it out, or export the model with such an axis."
        )

    def batch_from(start: int) -> Feed:
        feeds = [*feeds_of(islice(cycle(samples), start, start + size))]
        name, axis = next(iter(axes.items()))
        needed = np.searchsorted(np.cumsum([feed[name].shape[axis] for feed in feeds]), size) + 1
        whole = padded_batch(feeds[:needed], axes)
        return {**whole, **{n: whole[n].take(range(size), axis) for n, axis in axes.items()}}

    starts = range(0, len(samples), size)[:_MOST_BATCHES]
    return [Sample("batch", partial(batch_from, start)) for start in starts]
