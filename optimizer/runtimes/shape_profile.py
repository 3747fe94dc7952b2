"""TensorRT's optimization profile: the shapes that an engine takes, and those it is tuned for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from fusewright.optimizer.graph.declared_shapes import is_fixed
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.graph.shape_tensors import shape_inputs
from fusewright.optimizer.runtimes.noise import NORMAL, UNIFORM
from fusewright.optimizer.runtimes.session import Feed

Sizes = tuple[int, ...]
Extents = Mapping[str, Sizes]
"""Of one call: each tensor's shape, or its values where those are a shape."""


class Range(NamedTuple):
    """The fields are named as trtexec's flags and the provider's options are."""

    min: Sizes
    opt: Sizes
    max: Sizes


Profile = Mapping[str, Range]


@dataclass(frozen=True)
class ExpectedCalls:
    """Those of a job that decide its profiles, for all of its files."""

    timed: Sequence[Feed] = ()
    """A file's engines are tuned for the first that it takes."""
    extremes: list[Feed] = field(default_factory=list)
    """Some only mark a corner, and may not run. A call that none foresaw joins them."""

    def taken_by(self, model: ir.Model) -> "ExpectedCalls":
        names = {name_of(value) for value in model.graph.inputs}
        needed = names - {*model.graph.initializers, NORMAL, UNIFORM}
        timed, extremes = (
            [feed for feed in feeds if needed <= feed.keys() <= names]
            for feeds in (self.timed, self.extremes)
        )
        return ExpectedCalls(timed, extremes)

    def __iter__(self) -> Iterator[Feed]:
        return iter([*self.timed, *self.extremes])


class FreeInputs:
    """The inputs of a model that a profile must name."""

    def __init__(self, model: ir.Model) -> None:
        shapes = shape_inputs(model)
        self._is_a_shape = {
            name_of(value): value in shapes
            for value in model.graph.inputs
            if not value.is_initializer() and (value in shapes or not is_fixed(value.shape))
        }

    def __bool__(self) -> bool:
        return bool(self._is_a_shape)

    def extents(self, feed: Feed) -> Extents:
        found = {
            name: tuple(feed[name].ravel().tolist()) if is_a_shape else feed[name].shape
            for name, is_a_shape in self._is_a_shape.items()
            if name in feed
        }
        return {name: sizes for name, sizes in found.items() if sizes}

    def profile(self, feeds: Iterable[Feed]) -> Profile:
        return spanning(map(self.extents, feeds))


def spanning(calls: Iterable[Extents]) -> Profile:
    """Tuned for the first. A tensor whose rank varies has no range."""
    seen: dict[str, list[Sizes]] = {}
    for extents in calls:
        for name, sizes in extents.items():
            seen.setdefault(name, []).append(sizes)
    return {
        name: Range(tuple(map(min, axes)), rows[0], tuple(map(max, axes)))
        for name, rows in seen.items()
        if len({*map(len, rows)}) == 1 and (axes := [*zip(*rows, strict=True)])
    }


def widened(profile: Profile, extents: Extents, factor: int = 1) -> Profile:
    """So that it takes this call. A bound that has to move goes that many times as far."""
    wider = dict(profile)
    for name, sizes in extents.items():
        old = profile.get(name, Range(sizes, sizes, sizes))
        if len(sizes) == len(old.opt):
            least = (
                bound if size >= bound else min(size, -(-size // factor))
                for size, bound in zip(sizes, old.min, strict=True)
            )
            most = (
                bound if size <= bound else max(size, size * factor)
                for size, bound in zip(sizes, old.max, strict=True)
            )
            wider[name] = Range(tuple(least), old.opt, tuple(most))
    return wider


def spelled(profile: Profile) -> dict[str, str]:
    """By bound, as in `ids:1x12,mask:1x12`. Empty where the profile is."""
    return {
        bound: ",".join(f"{name}:{'x'.join(map(str, x[at]))}" for name, x in profile.items())
        for at, bound in enumerate(Range._fields if profile else ())
    }
