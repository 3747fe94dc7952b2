"""Inputs that no user sent: made up for a job with no samples, or resized for timing."""

import math
import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.errors import InvalidOptionsError, InvalidSamplesError
from fusewright.optimizer.intake import guesses, limits
from fusewright.optimizer.intake.runtime import DryRun
from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.options import InputShapes
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.workload.model import InputSpec, SourceModel
from fusewright.optimizer.workload.samples import Sample
from fusewright.optimizer.workload.shapes import fits, signature, spelled

# Makes one input's array from a generator, a shape and the sample's number.
_Maker = Callable[[np.random.Generator, tuple[int, ...], int], NDArray[Any]]

_MOST_GUESSED_ELEMENTS = 2**25


class _Style(Enum):
    """From the values that test a model best to those that the most models accept."""

    VARIED = auto()
    POSITIVE = auto()
    BINARY = auto()
    ZEROS = auto()


def generate_samples(
    source: SourceModel, count: int, seed: int, shapes: InputShapes | None
) -> list[Sample]:
    """Made-up inputs on which the model runs, with finite outputs if any choice gives those."""
    given = _checked_shapes(source, shapes or {})
    dry_run = DryRun(source)
    makers = [
        {spec.name: _maker(source, spec, style) for spec in source.inputs} for style in _Style
    ]
    reasons = []
    for guess in _affordable(guesses.shape_guesses(source, given)):
        runnable = []
        for makers_of_style in makers:
            make = partial(_make_feed, source, makers_of_style, guess, seed)
            samples = [Sample(f"generated {n}", partial(make, n)) for n in range(count)]
            result = _try_all(samples, dry_run)
            if result is True:
                return samples
            if result is False:
                runnable.append(samples)
            else:
                reasons.append(result)
        if runnable:
            return runnable[0]
    raise (InvalidOptionsError if given else InvalidSamplesError)(
        f"'{source.file_name}' does not run on made-up inputs for {signature(source.inputs)}: "
        f"{reasons[0]}. Send samples, or give sizes that it accepts in the option `shapes`."
    )


def feed_at_shapes(source: SourceModel, feed: Feed, shapes: InputShapes) -> Feed:
    """Tile or crop a feed. An input that is not named follows the symbols that it shares."""
    given = _checked_shapes(source, shapes)
    targets = _followed_shapes(source, feed, given)
    if all(feed[name].shape == shape for name, shape in targets.items()):
        return feed
    resized = {name: _tiled(feed[name], shape) for name, shape in targets.items()}
    if reason := DryRun(source).objection(resized):
        raise InvalidOptionsError(
            f"'{source.file_name}' does not run at the `shapes` {shapes}: {reason}. "
            "Give sizes that the model accepts."
        )
    return resized


def _checked_shapes(source: SourceModel, shapes: InputShapes) -> guesses.Shapes:
    specs = {spec.name: spec for spec in source.inputs}
    if unknown := [name for name in shapes if name not in specs]:
        raise InvalidOptionsError(
            f"The option `shapes` names {listed(unknown)}, but '{source.file_name}' takes "
            f"{signature(source.inputs)}. Use those names."
        )
    for name, shape in shapes.items():
        if not fits(specs[name], shape):
            raise InvalidOptionsError(
                f"The option `shapes` does not fit input '{name}': expected "
                f"{spelled(specs[name].shape)}, found {shape}. Only dynamic axes can change."
            )
        size = math.prod(shape) * specs[name].dtype.itemsize
        limits.SAMPLE_SIZE.check(size, f"The option `shapes` for '{name}'")
    return {name: tuple(shape) for name, shape in shapes.items()}


def _followed_shapes(source: SourceModel, feed: Feed, given: guesses.Shapes) -> guesses.Shapes:
    by_symbol: dict[object, int] = {}
    # Keras and Paddle give no symbol, or a new one, to each axis. Those follow their like.
    by_place: dict[tuple[int, int], int] = {}
    for spec in source.inputs:
        places = enumerate(feed[spec.name].shape)
        for symbol, place, size in zip(
            spec.shape or (), places, given.get(spec.name, ()), strict=False
        ):
            if _is_anonymous(symbol):
                by_place.setdefault(place, size)
            if isinstance(symbol, str):
                by_symbol.setdefault(symbol, size)

    def followed(spec: InputSpec) -> tuple[int, ...]:
        shape = feed[spec.name].shape
        return tuple(
            by_symbol.get(symbol, by_place.get(place, size) if _is_anonymous(symbol) else size)
            for symbol, place, size in zip(
                spec.shape or (None,) * len(shape), enumerate(shape), shape, strict=True
            )
        )

    return {spec.name: given.get(spec.name) or followed(spec) for spec in source.inputs}


def _is_anonymous(symbol: int | str | None) -> bool:
    return symbol is None or bool(re.match(r"unk__\d+|(p2o\.)?DynamicDimension", str(symbol)))


def _tiled(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if not array.size:
        return np.full(shape, "" if array.dtype.kind == "O" else 0, array.dtype)
    if array.ndim != len(shape):
        return np.resize(array, shape)
    for axis in sorted(range(array.ndim), key=lambda axis: shape[axis] / array.shape[axis]):
        array = array.take(np.arange(shape[axis]), axis, mode="wrap")
    return array


def _affordable(choices: Iterator[guesses.Shapes]) -> Iterator[guesses.Shapes]:
    first = next(choices)
    elements = sum(map(math.prod, first.values()))
    limits.SAMPLE_SIZE.check(4 * elements, "One sample of the model's inputs")
    yield first
    for choice in choices:
        if sum(map(math.prod, choice.values())) <= max(elements, _MOST_GUESSED_ELEMENTS):
            yield choice


def _try_all(samples: list[Sample], dry_run: DryRun) -> bool | str:
    """Whether every output is finite, or the runtime's reason for rejecting a sample."""
    is_finite = True
    for sample in samples:
        outputs = dry_run.run(sample.load(), "made-up inputs")
        if isinstance(outputs, str):
            return outputs
        is_finite &= _is_finite(outputs)
    return is_finite


def _is_finite(outputs: Outputs) -> bool:
    arrays = (value for value in outputs.values() if isinstance(value, np.ndarray))
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")


def _make_feed(
    source: SourceModel, makers: dict[str, _Maker], shapes: guesses.Shapes, seed: int, number: int
) -> Feed:
    rng = np.random.default_rng([seed, number])
    return {
        spec.name: np.array(
            makers[spec.name](rng, shapes[spec.name], number), spec.dtype, order="C"
        )
        for spec in source.inputs
    }


def _maker(source: SourceModel, spec: InputSpec, style: _Style) -> _Maker:
    kind, name = spec.dtype.kind, spec.name.lower()
    if kind == "O":
        words = guesses.vocabulary(source, spec) if style is _Style.VARIED else ("0", "1", "2")
        return lambda rng, shape, _: rng.choice(np.array(words, object), shape)
    if style is _Style.ZEROS:
        return lambda _, shape, __: np.zeros(shape)
    if "mask" in name and style is not _Style.BINARY:
        return lambda _, shape, __: np.ones(shape)
    if kind == "b":
        return _flags if style is not _Style.POSITIVE else lambda _, shape, __: np.ones(shape)
    if kind in "fc":
        if style is _Style.VARIED:
            return lambda rng, shape, _: rng.standard_normal(shape, np.float32)
        return lambda rng, shape, _: rng.uniform(0.05, 0.95, shape)
    if "position" in name and style is _Style.VARIED:
        return lambda _, shape, __: np.broadcast_to(
            np.arange(math.prod(shape[-1:])), shape or 1
        ).reshape(shape)
    low, high = _integer_range(source, spec, style)
    return lambda rng, shape, _: rng.integers(low, high, shape)


def _flags(rng: np.random.Generator, shape: tuple[int, ...], number: int) -> NDArray[np.bool_]:
    """A lone flag alternates, so that both branches of an If are run."""
    flags = np.asarray(rng.random(shape) < 0.75)
    flags.flat[:1] = flags.size > 1 or number % 2 == 0
    return flags


def _integer_range(source: SourceModel, spec: InputSpec, style: _Style) -> tuple[int, int]:
    if style is _Style.BINARY:
        return 0, 2
    if size := guesses.table_size(source, spec):
        # Half the table leaves room for an offset that the model adds.
        return 0, min(size if style is _Style.VARIED else -(-size // 2), np.iinfo(spec.dtype).max)
    if style is _Style.POSITIVE:
        return 1, 2
    if re.search("type|segment", spec.name.lower()):
        return 0, 2
    if spec.dtype.itemsize == 1:
        return np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max + 1
    # Zero is left out, since it may be a divisor or a size.
    return 1, 100 if re.search("ids|token", spec.name.lower()) else 5
