"""What a model's declared input shapes mean."""

import re
from collections.abc import Sequence

from fusewright.optimizer.workload.model import InputSpec

_NOT_A_BATCH = re.compile(r"(?i)seq|time|len|frame|token|node|edge|point|height|width")


def named_batch_axis(spec: InputSpec) -> int | None:
    for axis, size in enumerate(spec.shape or ()):
        name = size.lower() if isinstance(size, str) else ""
        if "batch" in name or (axis == 0 and name in ("n", "b")):
            return axis
    return None


def batch_axis(spec: InputSpec) -> int | None:
    """The axis that is named so, or else the first, unless its name says that it is none."""
    if (axis := named_batch_axis(spec)) is not None:
        return axis
    if spec.shape is None:
        return 0
    return 0 if spec.shape and not _NOT_A_BATCH.search(str(spec.shape[0])) else None


def fixed_batch(spec: InputSpec) -> int | None:
    axis = batch_axis(spec)
    size = None if axis is None or spec.shape is None else spec.shape[axis]
    return size if isinstance(size, int) else None


def fits(spec: InputSpec, shape: Sequence[int]) -> bool:
    if spec.shape is None:
        return True
    return len(shape) == len(spec.shape) and all(
        not isinstance(want, int) or want == got
        for want, got in zip(spec.shape, shape, strict=True)
    )


def is_run_or_row(spec: InputSpec, shape: Sequence[int]) -> bool:
    """Whether an array of this shape fits the input, or several would fill its fixed batch."""
    is_row = tuple(shape[:1]) == (1,) and fits(spec, (fixed_batch(spec) or 1, *shape[1:]))
    return is_row or fits(spec, shape)


def spelled(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def signature(inputs: Sequence[InputSpec]) -> str:
    described = [f"'{spec.name}' {spelled(spec.shape)}" for spec in inputs[:12]]
    rest = f" and {len(inputs) - 12} more" if len(inputs) > 12 else ""
    return ", ".join(described) + rest or "no inputs"
