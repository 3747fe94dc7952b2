"""The few layers that matter most. The page has no script to sort its table with."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.optimizer.report import Layer
from fusewright.optimizer.reporting.render.figures import LOSSLESS_DB
from fusewright.optimizer.text import DECIBELS, MILLISECONDS

_SHOWN = 5


@dataclass(frozen=True)
class Ranked:
    position: int
    """In the table of layers, from 1."""
    layer: Layer
    value: str
    detail: str = ""


def slowest(layers: Sequence[Layer]) -> list[Ranked]:
    times = {place: each.after_ms for place, each in enumerate(layers) if each.after_ms}
    total = sum(times.values())
    return [
        Ranked(place + 1, layers[place], MILLISECONDS.show(ms), f"{ms / total:.0%}")
        for place, ms in sorted(times.items(), key=lambda pair: -pair[1])[:_SHOWN]
    ]


def most_sensitive(layers: Sequence[Layer]) -> list[Ranked]:
    scores = sorted(
        (each.sensitivity_db, place)
        for place, each in enumerate(layers)
        if each.sensitivity_db is not None and each.sensitivity_db < LOSSLESS_DB
    )
    return [Ranked(place + 1, layers[place], DECIBELS.show(db)) for db, place in scores[:_SHOWN]]
