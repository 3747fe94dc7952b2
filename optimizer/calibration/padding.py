"""Leaves the padding tokens of text models out of the statistics."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.measure.session import Feed, Outputs


def real_tokens(feed: Feed, outputs: Outputs) -> NDArray[np.bool_] | None:
    """The attention mask as (batch, tokens), or None where every position counts.

    Padding counts where the model returns a value for each token, padded or not.
    """
    for name, mask in feed.items():
        is_mask = "mask" in name.lower() and mask.ndim == 2 and mask.dtype.kind in "biuf"
        # Right or left padded, a mask whose ones mark the real tokens has some in every row.
        if is_mask and np.isin(mask, (0, 1)).all() and mask.any(axis=1).all():
            per_token = any(np.shape(value)[:2] == mask.shape for value in _arrays(outputs))
            return None if per_token or _marks_padding(name) else mask.astype(bool)
    return None


def without_padding(tensor: NDArray[Any], tokens: NDArray[np.bool_] | None) -> NDArray[Any]:
    """The rows of a (batch, tokens, features) tensor that belong to real tokens."""
    if tokens is None or tensor.ndim != 3 or tensor.shape[:2] != tokens.shape:
        return tensor
    return np.asarray(tensor[tokens])


def _arrays(outputs: Mapping[str, Any]) -> list[NDArray[Any]]:
    return [value for value in outputs.values() if isinstance(value, np.ndarray)]


def _marks_padding(name: str) -> bool:
    """PyTorch's `key_padding_mask` has the opposite sense: ones are the padding."""
    return "pad" in name.lower()
