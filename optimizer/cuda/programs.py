"""The few lines of source that make a kernel of the templates in csrc/.

Each is compiled for its tile and its epilogue's steps. Sizes and numbers stay arguments, so most
layers of a model share their programs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fusewright.optimizer.cuda.arguments import ARGUMENTS, TAP

SOURCES = Path(__file__).with_name("csrc")
CHUNK_BYTES, SLICE_BYTES = 16, 64
OLDEST_ARCHITECTURE = 75
PASS_THREADS = 256
STEP_KINDS = ("clip", "leaky_relu", "affine", "add", "multiply", "hard_gate", "curve", "gate")

_ASYNC_SINCE = 80
_WARP_COLUMNS, _LANES = 64, 32

Element = Literal["None", "Level", "Float", "Sum"]


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    warp_rows: int
    stages: int
    """Two are fed through registers, and more by cp.async."""
    blocks: int
    """So many are to fit on a multiprocessor, which bounds the registers of a thread."""

    @property
    def threads(self) -> int:
        return self.rows // self.warp_rows * self.columns // _WARP_COLUMNS * _LANES

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


# A large tile reads the least for each product, and a small one spreads a small layer over more
# multiprocessors. None takes over 48 KB of shared memory, so that two fit on any GPU since Ampere.
ASYNC_TILES = (Tile(128, 128, 64, 3, 2), Tile(128, 64, 32, 4, 3), Tile(64, 64, 16, 4, 4))
REGISTER_TILES = (Tile(128, 128, 32, 2, 1), Tile(128, 64, 32, 2, 2), Tile(64, 64, 16, 2, 2))
# A thread that gathers narrow pieces has registers for only two rows.
GATHERING_TILES = REGISTER_TILES[::2]


def load_width(group_inputs: int) -> int:
    """The bytes of input that one load can take."""
    return next(width for width in (CHUNK_BYTES, 4, 1) if group_inputs % width == 0)


def tiles_for(architecture: int, group_inputs: int, group_outputs: int) -> list[Tile]:
    """Those that may be the fastest."""
    in_chunks = ASYNC_TILES if architecture >= _ASYNC_SINCE else REGISTER_TILES
    tiles = in_chunks if load_width(group_inputs) == CHUNK_BYTES else GATHERING_TILES
    suitable = [tile for tile in tiles if tile.columns - _WARP_COLUMNS < group_outputs]
    if group_outputs % CHUNK_BYTES:  # Storing the elements one by one takes more registers.
        return [replace(tile, blocks=1) for tile in suitable]
    return suitable


def epilogue_type(output: Element, operand: Element, whole_runs: bool, steps: Sequence[str]) -> str:
    kinds = (f", Step::k{kind.title().replace('_', '')}" for kind in steps)
    return f"Epilogue<Element::k{output}, Element::k{operand}, {whole_runs:d}{''.join(kinds)}>"


def product_program(tile: Tile, width: int, is_pointwise: bool, epilogue: str) -> str:
    shape = f"Tile<{tile.rows}, {tile.columns}, {tile.warp_rows}, {tile.stages}>"
    feed = "AsyncFeed" if tile.stages > 2 else "RegisterFeed"
    function = f"Product<{shape}, {feed}, {width}, {is_pointwise:d}, {epilogue}>"
    return _program("product.cuh", function, tile.threads, tile.blocks)


def pass_program(source: Element, epilogue: str) -> str:
    return _program("pass.cuh", f"Pass<Element::k{source}, {epilogue}>", PASS_THREADS, 1)


def _program(header: str, function: str, threads: int, blocks: int) -> str:
    return (
        f'#include "{header}"\n'
        "using namespace fusewright;\n"
        f"static_assert(sizeof(Arguments) == {ARGUMENTS.itemsize});\n"
        f"static_assert(sizeof(Tap) == {TAP.itemsize});\n"
        f"KERNEL({threads}, {blocks})(const Arguments arguments) {{ {function}(arguments); }}\n"
    )
