"""Converts sample values to an input's type, where that loses nothing but float precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.workload.model import InputSpec

_MOST_CLASSES = 2**31


def converted(array: NDArray[Any], spec: InputSpec, subject: str) -> NDArray[Any]:
    """Strings come back as a NumPy string array, which can be stored as it is."""
    where = f"{subject}: input '{spec.name}'"
    wants_text, is_text = spec.dtype.kind == "O", array.dtype.kind in "OSU"
    if wants_text != is_text or (array.dtype.kind == "c" and spec.dtype.kind != "c"):
        raise InvalidSamplesError(
            f"{where} has the wrong type: expected {'strings' if wants_text else spec.dtype}, "
            f"found {'strings' if is_text else array.dtype}. Save it in the model's type."
        )
    if wants_text:
        return _as_text(array, where)
    with np.errstate(all="ignore"):
        if array.dtype.kind in "fc" and not np.isfinite(array).all():
            # Minus infinity is how an additive mask hides a position.
            _refuse_any(np.isnan(array), array, where, "Remove or fill in missing values")
            _refuse_any(array == np.inf, array, where, "Remove or clip infinite values")
        result = array.astype(spec.dtype, copy=False)
        if result is not array:
            is_float = spec.dtype.kind in "fc"
            lost = np.isinf(result) & ~np.isinf(array) if is_float else result != array
            _refuse_any(lost, array, where, f"The model takes {spec.dtype}, which cannot hold that")
    return result


def class_indices(labels: NDArray[Any], subject: str) -> NDArray[np.int64]:
    flat = labels.reshape(-1)
    where, fix = f"{subject}: 'labels'", "Labels are class indices: whole numbers from 0"
    if flat.dtype.kind not in "biuf":
        raise InvalidSamplesError(f"{where} holds {flat[:1].tolist()!s:.80}. {fix}.")
    with np.errstate(all="ignore"):
        indices = flat.astype(np.int64)
        _refuse_any((indices != flat) | (indices < 0) | (indices > _MOST_CLASSES), flat, where, fix)
    return indices


def _as_text(array: NDArray[Any], where: str) -> NDArray[np.str_]:
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
        "".join(texts).encode()
    except (SystemError, TypeError, ValueError):
        raise InvalidSamplesError(f"{where} is not valid text. Save it as UTF-8.") from None
    return np.array(texts, np.str_).reshape(array.shape)


def _refuse_any(is_bad: NDArray[np.bool_], array: NDArray[Any], where: str, fix: str) -> None:
    if is_bad.any():
        index = np.unravel_index(np.argmax(is_bad), array.shape)
        value = "NaN" if np.isnan(array[index]) else array[index]
        position = f" at {[int(i) for i in index]}" if array.size > 1 else ""
        raise InvalidSamplesError(f"{where} holds {value}{position}. {fix}.")
