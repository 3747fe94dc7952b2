"""The geometry of a 2-D Conv's or pool's window."""

import onnx_ir as ir

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import attribute, required_input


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
