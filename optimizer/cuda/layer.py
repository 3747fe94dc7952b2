"""An Int8Conv or an Int8MatMul as plain arrays, with the meaning of the stored format."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Step(NamedTuple):
    kind: str
    arguments: tuple[float, ...]

    @property
    def reads_operand(self) -> bool:
        return self.kind in ("add", "multiply")


@dataclass(frozen=True)
class Int8Layer:
    weights: NDArray[np.int8]
    """[out, in / group, height, width], or [out, depth] for a MatMul."""
    scale: NDArray[np.float32]
    bias: NDArray[np.float32]
    steps: tuple[Step, ...] = ()
    input_zero_point: int = 0
    output_zero_point: int | None = None
    """None where the output is float."""
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)
    groups: int = 1

    @property
    def is_conv(self) -> bool:
        return self.weights.ndim == 4

    @property
    def filters(self) -> NDArray[np.int8]:
        """A MatMul is a 1x1 Conv over one line of pixels."""
        return self.weights if self.is_conv else self.weights[:, :, None, None]

    @property
    def is_pointwise(self) -> bool:
        return (*self.filters.shape[2:], *self.strides) == (1, 1, 1, 1) and not any(self.pads)

    @property
    def spans(self) -> list[int]:
        """The window's height and width, with its gaps."""
        sizes = zip(self.filters.shape[2:], self.dilations, strict=True)
        return [(size - 1) * dilation + 1 for size, dilation in sizes]

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        if not self.is_conv:
            return (*input_shape[:-1], len(self.weights))
        padded = (input_shape[1 + axis] + sum(self.pads[axis::2]) for axis in (0, 1))
        axes = zip(padded, self.spans, self.strides, strict=True)
        sizes = ((size - span) // stride + 1 for size, span, stride in axes)
        return (input_shape[0], *sizes, len(self.weights))


@dataclass(frozen=True)
class Call:
    """What a layer reads in one run, and what it must compute from that."""

    levels: NDArray[np.uint8]
    operand: NDArray[Any] | None
    sums: NDArray[Any]
    output: NDArray[Any]
