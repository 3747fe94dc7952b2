"""What a target wants of a quantized graph. The same plan is written differently under each."""

from dataclasses import dataclass
from enum import Enum, auto

from fusewright.optimizer.quantization.rounding import SAFE, Width


class Activations(Enum):
    UINT8 = auto()
    INT8 = auto()
    SYMMETRIC_INT8 = auto()
    """With a zero point of 0."""


class PairLayout(Enum):
    """Where the Q/DQ pairs stand."""

    AROUND_OPS = auto()
    """On every input and output of an integer op, with int32 biases: ONNX Runtime's patterns."""
    AT_INPUTS = auto()
    """On the inputs of layers and on skip connections, with float biases. A compiler then makes
    one kernel of a Conv, its Add and its activation."""


@dataclass(frozen=True)
class Rules:
    """The defaults are right on every CPU in ONNX Runtime."""

    activations: Activations = Activations.UINT8
    weights: Width = SAFE
    layout: PairLayout = PairLayout.AROUND_OPS
    dynamic_scales: bool = True
    """Whether a MatMul may find its input's scale as the model runs."""
    int4_blocks: tuple[int, ...] = (32, 16)
    """A layer gets the first that divides its depth."""
    int4_by_channel: bool = True
    """Whether INT4 may have one scale a channel, with no `block_size`, where no block divides."""
    integer_tables: bool = True
    """Whether a Gather may read integer weights."""
    runtime_ops: bool = True
    """Whether ONNX Runtime runs the model, so that it may use that runtime's own ops."""
    eight_bit_blocks: bool = True
    """Whether those include MatMulNBits with 8-bit weights."""
    fuses_stored_bytes: bool = True
    """Whether int8 weights behind a DequantizeLinear cost a float layer no time."""

    @property
    def is_symmetric(self) -> bool:
        return self.activations is Activations.SYMMETRIC_INT8

    @property
    def fuses_epilogues(self) -> bool:
        return self.layout is PairLayout.AT_INPUTS


PORTABLE = Rules()
