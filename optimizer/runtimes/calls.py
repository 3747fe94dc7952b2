"""A feed that is timed as one phase of a longer piece of work, such as writing an answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

Buffers = Mapping[tuple[str, str], NDArray[Any]]
"""By an input and an output: the one buffer that a caller binds to both."""


class Call(dict[str, NDArray[Any]]):
    """The work takes `repeats` such calls, each of so many `tokens`, on the file `part`."""

    def __init__(
        self,
        feed: Mapping[str, NDArray[Any]],
        *,
        repeats: float = 1,
        tokens: int = 0,
        part: str = "",
        buffers: Buffers | None = None,
    ) -> None:
        super().__init__(feed)
        self.repeats, self.tokens, self.part, self.buffers = repeats, tokens, part, buffers


def weights_of(feeds: Sequence[Mapping[str, NDArray[Any]]]) -> list[float]:
    """Such calls add up. Other feeds are alternatives, of which the mean counts."""
    return [each.repeats if isinstance(each, Call) else 1 / len(feeds) for each in feeds]
