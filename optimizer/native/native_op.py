"""What a native op consists of. Files in operators/ make them, and catalogue.py lists them.

A body holds only ops that mean the same from opset 13 on, and that are exact on every CPU. It
rounds in the same places as the kernel, so unless the op says otherwise the two agree bit for bit.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import REDUCE_AXES_AS_INPUT_SINCE
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.epilogue import Epilogue

if TYPE_CHECKING:
    from fusewright.optimizer.native.layout import Layout


@dataclass(frozen=True)
class Algorithms:
    """The nodes that take another than the direct one, and the rows that all of them skip."""

    winograd: Collection[str] = ()
    """If they are in INT8."""
    int16: Collection[str] = ()
    """If they are not."""
    byte_winograd: Collection[str] = ()
    """If they are in INT8. It comes before `winograd`."""
    skips_padding: bool = False

    def for_floats(self, name: str) -> str:
        return ops.INT16 if name in self.int16 else ops.DIRECT


ALL_DIRECT = Algorithms()


@dataclass(frozen=True)
class Context:
    """The model that is being lowered."""

    editor: Editor
    layout: "Layout"
    algorithms: Algorithms
    ruled_out: Collection[str] = ()
    """The nodes that stay with the runtime."""


@dataclass(frozen=True)
class Match:
    """Nodes that one native node can replace. Its first output is that of the last."""

    nodes: Sequence[ir.Node]
    inputs: Sequence[ir.Value]
    attributes: dict[str, Any]
    label: str = ""
    """What it stands for, if that is more than the first node's op."""
    to_float: bool = False
    """Its first output is float, and not uint8. An epilogue decides that by itself."""
    constants: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The inputs after `inputs`, by role."""
    epilogue: Epilogue | None = None
    further_outputs: Sequence[ir.Value] = ()
    op_name: str = ""
    """Of the op to write, if that is not the one that matched."""
    layers: Sequence[ir.Node] = ()
    """All that it computes, where it may take in several."""


@dataclass(frozen=True)
class Usage:
    """What the body for one node may depend on."""

    attributes: Mapping[str, Any]
    input_count: int
    opset: int


def along_last_axis(opset: int, value: str, axes: str = "last_axis") -> str:
    """The arguments of a reduction in a body, which has the constant [-1] under the name `axes`."""
    return (
        f"({value}, {axes})" if opset >= REDUCE_AXES_AS_INPUT_SINCE else f"<axes = [-1]> ({value})"
    )


@dataclass(frozen=True)
class Body:
    text: str
    trait: str = ""
    """A word that tells it from the op's other bodies at one opset."""


@dataclass(frozen=True)
class NativeOp:
    name: str
    """Delivered models hold it, so it never changes its meaning. Without ToFloat."""
    body: str | Callable[[Usage], Body]
    """In ONNX's text syntax. It writes `output`, or `unscaled` floats for an epilogue."""
    starts_at: Callable[[ir.Node], bool] = lambda node: False
    """Whether to try `match` at a node."""
    match: Callable[[ir.Node, Context], Match | None] = lambda node, context: None
    """Raises DeclinedError where the report should say why there is none."""
    inputs: tuple[str, ...] = ("input",)
    """Without those of an epilogue. A node may leave off the last ones."""
    further_outputs: Mapping[str, ir.DataType] = field(default_factory=dict)
    is_layer: bool = False
    """It has weights. Layers are lowered first, and without one nothing else is."""
    takes_steps: bool = True
    """False for a layer that has no epilogue of steps."""
    only_in_int16: bool = False
    """In float it would be no faster than the runtime."""
    on_images: bool = False
    """Its first input and output are channels-last, so it is only taken within a native run."""
    is_row_wise: bool = False
    """Each vector along the last axis gives one of the output, whatever the others hold."""
    is_exact: bool = True
    """False if the kernel adds floats in an order of its own, and so is only close to the body."""
    exact_sums: Callable[[ir.Node, NDArray[Any]], NDArray[Any]] | None = None
    """An integer layer's sums from its first input, with no code of the kernels or the runtime.

    In floats that are wide enough to be exact, since BLAS multiplies no integers.
    """

    @property
    def has_epilogue(self) -> bool:
        return self.is_layer and self.takes_steps
