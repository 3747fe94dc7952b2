"""What a row of a sample was before it became tensors, so that the report can show it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Speller = Callable[[Iterable[int]], str]

KEPT_CHARACTERS, KEPT_SECONDS = 600, 15


@dataclass(frozen=True, slots=True)
class Writing:
    texts: tuple[str, ...]
    """The start of a text, or of each of a pair. Empty for a chat."""
    spell: Speller | None
    """That of the tokenizer which encoded them."""


@dataclass(frozen=True, slots=True)
class Photo:
    """It is not kept, since the input holds it, cut as the model sees it."""

    input: str
    restore: Callable[[NDArray[Any]], NDArray[np.uint8]]
    """From that input to (rows, height, width, channels), in RGB or grey."""


@dataclass(frozen=True, slots=True)
class Recording:
    load: Callable[[], NDArray[np.float16]]
    """Gives its start."""
    rate: int
    seconds: float


Origin = Writing | Photo | Recording
