"""All that the kernels need of a GPU. The tests have an emulator that offers the same."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class DeviceError(Exception):
    """There is no device, or it could not compile or run a kernel. The message says why."""


class Buffer(Protocol):
    """Memory on the device, which is freed with the last reference to it."""

    @property
    def ptr(self) -> int: ...


@dataclass(frozen=True)
class Launch:
    program: str
    """Source that includes csrc/, and defines `Kernel`."""
    blocks: int
    threads: int
    arguments: NDArray[np.void]
    buffers: Sequence[Buffer]
    """Those that the arguments point to."""


class Device(Protocol):
    name: str
    architecture: int
    """The compute capability, as in sm_90."""

    def compile(self, programs: Collection[str]) -> None:
        """Ahead of their first launch. It keeps them."""

    def upload(self, array: NDArray[Any]) -> Buffer:
        """Of a contiguous array."""

    def download(self, buffer: Buffer, into: NDArray[Any]) -> None: ...

    def run(self, launches: Sequence[Launch]) -> None:
        """In order, and to their end."""

    def milliseconds(self, launches: Sequence[Launch]) -> float: ...
