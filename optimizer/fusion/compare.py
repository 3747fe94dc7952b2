"""How far apart two runs of a model are, for outputs of any type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.traits import is_ordinary
from fusewright.optimizer.runtimes.session import Outputs

_MASK_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Gap:
    """The difference in one output, over all samples."""

    error: float = 0.0
    """The largest difference between floats, as a share of the output's peak."""
    mismatch: str | None = None
    """A difference that has no size."""


def gap_between(expected: Sequence[Outputs], found: Sequence[Outputs], name: str) -> Gap:
    peak = error = 0.0
    for wanted_run, found_run in zip(expected, found, strict=True):
        wanted_leaves, found_leaves = (
            list(_leaves(wanted_run[name])),
            list(_leaves(found_run[name])),
        )
        if len(wanted_leaves) != len(found_leaves):
            return Gap(mismatch="has another length")
        for wanted, got in zip(wanted_leaves, found_leaves, strict=True):
            if mismatch := _mismatch(wanted, got):
                return Gap(mismatch=mismatch)
            if wanted.dtype.kind == "f":
                # As the peak, a mask of -3.4e38 would hide every error.
                ordinary = is_ordinary(wanted)
                exact = wanted[ordinary].astype(np.float64)
                peak = max(peak, np.abs(exact).max(initial=0))
                error = max(error, np.abs(exact - got[ordinary]).max(initial=0))
    return Gap(float(error / peak if peak else error))


def _leaves(output: Any) -> Iterator[NDArray[Any]]:
    """The arrays in a tensor, a sequence, a map or an optional."""
    if isinstance(output, list):
        for item in output:
            yield from _leaves(item)
    elif isinstance(output, dict):
        keys = sorted(output)
        yield np.asarray(keys)
        yield np.asarray([output[key] for key in keys])
    elif output is not None:
        yield np.asarray(output)


def _mismatch(wanted: NDArray[Any], got: NDArray[Any]) -> str | None:
    if wanted.shape != got.shape:
        return f"has shape {list(got.shape)} in place of {list(wanted.shape)}"
    if wanted.dtype != got.dtype:
        return f"has type {got.dtype} in place of {wanted.dtype}"
    if wanted.dtype.kind != "f":
        changed = np.count_nonzero(wanted != got)
        return f"differs in {changed} of {wanted.size} values" if changed else None
    special = ~(np.isfinite(wanted) & np.isfinite(got))
    if not np.array_equal(wanted[special], got[special], equal_nan=True):
        return "has NaN or infinity in other places"
    masked = ~is_ordinary(wanted)
    if not np.allclose(got[masked], wanted[masked], rtol=_MASK_TOLERANCE, equal_nan=True):
        return "has other mask values"
    return None
