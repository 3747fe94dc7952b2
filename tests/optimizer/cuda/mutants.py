"""Faults to plant in the kernel, and how the emulation must show each."""

from dataclasses import dataclass

import numpy as np

from fusewright.optimizer.cuda.device import DeviceError
from fusewright.optimizer.cuda.launches import PlacedCall
from tests.optimizer.cuda.cases import ADD, CLIP, WINDOWS, case
from tests.optimizer.cuda.emulation import Emulator

WRONG = "wrong output"


@dataclass(frozen=True)
class Mutant:
    file: str
    old: str
    new: str
    symptom: str
    architecture: int = 90
    output: int | None = 77


RECEIVE = "    feed.Receive(stage);\n"
BARRIER = "    __syncthreads();\n"
MUTANTS = {
    "no barrier": Mutant("product.cuh", BARRIER, "", "race"),
    "a barrier before the stores": Mutant(
        "product.cuh", RECEIVE + BARRIER, BARRIER + RECEIVE, "between a write and a read", 75
    ),
    "a barrier that one warp skips": Mutant(
        "product.cuh", "  warp.Finish();", "  if (threadIdx.x >= 32)" + BARRIER, "only some warps"
    ),
    "a stage refilled while it is read": Mutant(
        "product.cuh", "kAhead, freed)", "kAhead, slice ? stage : freed)", "a read and a write"
    ),
    "one copy too few awaited": Mutant(
        "feeds.cuh", "kStages - 2>", "kStages - 1>", "a copy and its use"
    ),
    "a stage too few": Mutant(
        "product.cuh", "<Tile::kStages * Tile::", "<kAhead * Tile::", "memory out of bounds"
    ),
    "a misaligned ldmatrix": Mutant(
        "warp.cuh", "(levels_place_ ^ flip)", "(levels_place_ ^ flip) + 8", "misaligned access"
    ),
    "a misaligned copy": Mutant(
        "sources.cuh", "+ tap.offset)", "+ tap.offset + 4)", "misaligned address"
    ),
    "a store past the last row": Mutant(
        "warp.cuh", "RowOf(row) < static", "RowOf(row) <= static", "heap-buffer-overflow"
    ),
    "no swizzle": Mutant("tile.cuh", " ^ (line / 2 % kChunksInLine)", "", "bank conflict"),
    "swapped fragments": Mutant(
        "warp.cuh", "weights[0], weights[1]", "weights[1], weights[0]", WRONG
    ),
    "padding with level 0": Mutant("sources.cuh", "* 0x01010101u", "* 0u", WRONG),
    "a fused multiply-add": Mutant(
        "epilogue.cuh",
        "ValueAt<Element::kSum>(sums, i) * scale + bias",
        "double{ValueAt<Element::kSum>(sums, i)} * scale + bias",
        WRONG,
        output=None,
    ),
}


def symptom_of(build, mutant, planted=True):
    edit = (mutant.file, mutant.old, mutant.new) if planted else None
    given = case((1, 5, 7, 48), 80, (ADD, CLIP), mutant.output, **WINDOWS[0])
    with Emulator(build, mutant.architecture, edit) as device:
        placed = PlacedCall(device, given.layer, given.call.levels, given.call.operand)
        fused = placed.fused(placed.tiles[0])
        device.compile([fused.launches[0].program])
        try:
            return "" if np.array_equal(placed.result_of(fused), given.call.output) else WRONG
        except DeviceError as error:
            return str(error)
