"""Verifies a layer on a device with every tile that suits it, and times it fused and unfused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.cuda.device import Device
from fusewright.optimizer.cuda.launches import Computation, PlacedCall
from fusewright.optimizer.cuda.layer import Call, Int8Layer


@dataclass(frozen=True)
class Trial:
    sums_exact: bool
    output_exact: bool
    passes_exact: bool
    tile: str | None = None
    """The fastest for the fused kernel. A layer that is wrong is not timed."""
    fused_ms: float | None = None
    unfused_ms: float | None = None

    @property
    def problem(self) -> str | None:
        if not self.sums_exact:
            return "its integer sums differ from the exact reference"
        if not self.output_exact:
            return "its output differs from the op's definition"
        return None if self.passes_exact else "its separate passes differ from the op's definition"


def try_layer(device: Device, layer: Int8Layer, calls: Sequence[Call], timed: bool = True) -> Trial:
    """The first call is timed, each way with its own best tile. Raises DeclinedError."""
    sums_exact = output_exact = passes_exact = True
    for call in reversed(calls):
        placed = PlacedCall(device, layer, call.levels, call.operand)
        fused = {tile: placed.fused(tile) for tile in placed.tiles}
        sums = [placed.sums(tile) for tile in placed.tiles]
        passes = placed.unfused(sums[-1])
        device.compile(
            {x.program for way in (*fused.values(), *sums, passes) for x in way.launches}
        )
        sums_exact &= all(np.array_equal(placed.result_of(way), call.sums) for way in sums)
        output_exact &= all(_same(placed.result_of(way), call.output) for way in fused.values())
        passes_exact &= _same(placed.result_of(passes), call.output)
    if not (timed and sums_exact and output_exact and passes_exact):
        return Trial(sums_exact, output_exact, passes_exact)

    def time_of(way: Computation) -> float:
        return device.milliseconds(way.launches)

    fused_ms, tile = min((time_of(way), str(tile)) for tile, way in fused.items())
    return Trial(True, True, True, tile, fused_ms, time_of(placed.unfused(min(sums, key=time_of))))


def _same(got: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Bit for bit, but that processors write different NaNs."""
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return False
    bits = f"u{got.itemsize}"
    agree = (got.view(bits) == expected.view(bits)) | (np.isnan(got) & np.isnan(expected))
    return bool(agree.all())
