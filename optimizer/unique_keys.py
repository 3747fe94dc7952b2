"""JSON parsers keep the last of a repeated key, which drops the first without a word."""

from collections import Counter
from typing import Any


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for `json`. Raises ValueError."""
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it repeats a key, {key[:60]!r}; keep one")
    return members
