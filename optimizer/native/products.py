"""Reads a Conv, Gemm or MatMul as a product with a scale and a bias."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.qdq import (
    Weights,
    activation_behind,
    real_constant,
    weights_behind,
)
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native import ops

_OPERATOR_FORMS = ("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger")


@dataclass(frozen=True)
class Product:
    """A layer's real output is `sums * scale + bias`, by output channel."""

    op_type: str
    nodes: tuple[ir.Node, ...]
    input: ir.Value
    constants: dict[str, NDArray[Any]]
    """The native node's inputs ahead of the scale, by role."""
    scale: NDArray[np.float64]
    bias: NDArray[np.float64]
    attributes: dict[str, Any]

    @property
    def on_images(self) -> bool:
        return any(is_op(node, "Conv", "ConvInteger") for node in self.nodes)

    @property
    def label(self) -> str:
        """Without the nodes that only spell it out."""
        if self.on_images:
            return "Conv"
        return "Gemm" if is_op(self.nodes[0], "Gemm") else "MatMul"


def is_float_conv(node: ir.Node) -> bool:
    weights = constant_of(node.inputs[1]) if is_op(node, "Conv") else None
    return weights is not None and weights.ndim == 4 and weights.dtype == np.float32


def read_product(node: ir.Node) -> Product:
    """Of an INT8 layer. Raises NotLowerableError."""
    if is_op(node, *_OPERATOR_FORMS):
        raise DeclinedError(
            f"it is already a {node.op_type}, and the native kernels start from Q/DQ form; "
            "ONNX Runtime runs it in INT8"
        )
    if is_op(node, "ConvTranspose"):
        raise DeclinedError("there is no kernel for ConvTranspose")
    activation = activation_behind(node.inputs[0])
    if activation is None:
        raise DeclinedError("its input is not uint8 with one constant float32 scale")
    is_conv = is_op(node, "Conv")
    weights, attributes = _conv_parts(node) if is_conv else _matmul_parts(node)
    channels = len(weights.scales)
    check_depth(weights.levels.size // channels)
    return Product(
        ops.CONV if is_conv else ops.MATMUL,
        (node,),
        activation.levels,
        {"weights": weights.levels},
        weights.scales * activation.grid.scale * attribute(node, "alpha", 1.0),
        _bias(node, channels) * attribute(node, "beta", 1.0),
        {"input_zero_point": activation.grid.zero_point, **attributes},
    )


def read_float_conv(node: ir.Node) -> Product:
    """Raises NotLowerableError."""
    weights, images = np.asarray(constant_of(node.inputs[1])), required_input(node, 0)
    if not weights.size:
        raise DeclinedError("its weights are empty")
    nodes: tuple[ir.Node, ...] = (node,)
    # This only kept the runtime from quantizing the layer.
    if (barrier := made_by(images, "Max")) and len(barrier.inputs) == 1 and sole_consumer(images):
        nodes, images = (barrier, node), required_input(barrier, 0)
    declare(images, ir.DataType.FLOAT)
    channels = len(weights)
    scale, bias = np.ones(channels), _bias(node, channels)
    attributes = _conv_attributes(node, weights)
    return Product(ops.FLOAT_CONV, nodes, images, {"weights": weights}, scale, bias, attributes)


def check_depth(depth: int) -> None:
    if depth > ops.MAX_DEPTH:
        raise DeclinedError(f"a sum of over {ops.MAX_DEPTH} products could overflow 32 bits")


def _bias(node: ir.Node, channels: int) -> NDArray[np.float64]:
    if input_at(node, 2) is None:
        return np.zeros(channels)
    bias = by_channel(node.inputs[2], channels, on_images=False, max_rank=2)
    if bias is None:
        raise DeclinedError("its bias is not one constant for each output channel")
    return bias


def by_channel(
    value: ir.Value | None, channels: int, on_images: bool, max_rank: int = 1
) -> NDArray[np.float64] | None:
    """A finite constant that varies along the channels at most, as one value for each.

    They are axis 1 of an image, and otherwise the last axis, of at most `max_rank`.
    """
    array, axis = real_constant(value), -3 if on_images else -1
    if array is None or array.ndim > (4 if on_images else max_rank) or not np.isfinite(array).all():
        return None
    length = array.shape[axis] if array.ndim >= -axis else 1
    fits = array.size == length and length in (1, channels)
    return np.broadcast_to(array.ravel(), channels) if fits else None


def window_attributes(node: ir.Node, kernel: tuple[int, ...]) -> dict[str, list[int]]:
    """The strides, dilations and explicit pads of a 2-D Conv or pool."""
    strides = list(attribute(node, "strides", (1, 1)))
    dilations = list(attribute(node, "dilations", (1, 1)))
    pads = list(attribute(node, "pads", (0, 0, 0, 0)))
    mode = attribute(node, "auto_pad", "NOTSET")
    if mode == "VALID":
        pads = [0, 0, 0, 0]
    elif mode.startswith("SAME"):
        if dilations != [1, 1]:
            raise DeclinedError("it has both auto_pad and dilations")
        totals = [_same_padding(node, axis, kernel[axis], strides[axis]) for axis in (0, 1)]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if mode == "SAME_UPPER" else more + less
    if min(pads) < 0:
        raise DeclinedError("its padding is negative")
    for axis in (0, 1):
        size, span = _fixed_size(node, axis), (kernel[axis] - 1) * dilations[axis] + 1
        if size is not None and size + pads[axis] + pads[2 + axis] < span:
            raise DeclinedError("its window is larger than its input")
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _fixed_size(node: ir.Node, axis: int) -> int | None:
    """The height or the width of the node's input."""
    shape = required_input(node, 0).shape
    size = shape[2 + axis] if shape is not None and len(shape) == 4 else None
    return size if isinstance(size, int) else None


def _same_padding(node: ir.Node, axis: int, kernel: int, stride: int) -> int:
    if stride == 1:
        return kernel - 1
    if (size := _fixed_size(node, axis)) is None:
        raise DeclinedError("its auto_pad depends on an input size that is not fixed")
    total = kernel - (size % stride or stride)
    # One spare pixel is left unread at the end, as in Keras's 1x1 Convs of stride 2.
    return 0 if total == -1 else total


def _conv_parts(node: ir.Node) -> tuple[Weights, dict[str, Any]]:
    weights = weights_behind(required_input(node, 1), rank=4, output_axis=0)
    return weights, {**_conv_attributes(node, weights.levels), "algorithm": ops.DIRECT}


def _conv_attributes(node: ir.Node, weights: NDArray[Any]) -> dict[str, Any]:
    return {"group": attribute(node, "group", 1), **window_attributes(node, weights.shape[2:])}


def _matmul_parts(node: ir.Node) -> tuple[Weights, dict[str, Any]]:
    if attribute(node, "transA", 0):
        raise DeclinedError("its input is transposed")
    transposed = int(bool(attribute(node, "transB", 0)))
    weights = weights_behind(required_input(node, 1), rank=2, output_axis=1 - transposed)
    return weights, {"transposed": transposed}
