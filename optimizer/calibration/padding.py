"""Leaves the padding tokens of text models out of the statistics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.runtimes.session import Feed, Outputs


def real_tokens(feed: Feed, outputs: Outputs) -> NDArray[np.bool_] | None:
    """The attention mask as (batch, tokens), or None where every position counts.

    Padding counts where the model returns a value for each token, padded or not.
    """
    masks = [mask != 0 for name, mask in feed.items() if _marks_real_tokens(name, mask)]
    if not masks:
        return None
    shape = masks[0].shape
    if any(isinstance(out, np.ndarray) and out.shape[:2] == shape for out in outputs.values()):
        return None
    # Another mask may single out a few tokens, as Longformer's global attention does.
    return np.asarray(np.any([mask for mask in masks if mask.shape == shape], axis=0))


def without_padding(tensor: NDArray[Any], tokens: NDArray[np.bool_] | None) -> NDArray[Any]:
    """The rows that belong to real tokens, if the tensor has a row of features for each token."""
    if tokens is not None:
        for layout in (tokens, tokens.T, tokens.ravel()):
            if tensor.shape[:-1] == layout.shape:
                return np.asarray(tensor[layout])
    return tensor


def _marks_real_tokens(name: str, mask: NDArray[Any]) -> bool:
    """Each row is a run of ones, padded with zeros on one side."""
    # PyTorch's `key_padding_mask` has the opposite sense: ones are the padding.
    if "mask" not in name.lower() or "pad" in name.lower():
        return False
    if mask.ndim != 2 or mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
        return False
    edges = (mask[:, 1:] != mask[:, :-1]).sum(axis=1)
    return bool(mask.any(axis=1).all() and (edges <= 1).all())
