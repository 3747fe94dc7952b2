"""RepeatPixels: a Resize to the nearest pixel, by whole factors."""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.qdq import activation_behind, quantize_after
from fusewright.optimizer.graph.query import attribute, constant_of, input_at, is_op, required_input
from fusewright.optimizer.native.native_op import Context, Match, NativeOp

# For each way to place a pixel, the roundings under which whole factors simply repeat it.
_HALF_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil")
_REPEATING = {
    "asymmetric": ("floor",),
    "half_pixel": _HALF_ROUNDINGS,
    "pytorch_half_pixel": _HALF_ROUNDINGS,
}
_BODY = """
    one = Constant <value_ints = [1]> ()
    factors = Constant <value_ints: ints = @factors> ()
    whole_scales = Concat <axis = 0> (one, factors, one)
    scales = Cast <to = 1> (whole_scales)
    output = Resize <mode = "nearest", coordinate_transformation_mode = "half_pixel",
        nearest_mode = "round_prefer_floor"> (input, , scales)
"""


def _match(node: ir.Node, context: Context) -> Match | None:
    roundings = _REPEATING.get(attribute(node, "coordinate_transformation_mode", "half_pixel"), ())
    is_nearest = attribute(node, "mode", "nearest") == "nearest" and "axes" not in node.attributes
    factors = _whole_factors(node) if is_nearest else None
    if factors is None or attribute(node, "nearest_mode", "round_prefer_floor") not in roundings:
        return None
    source, output = activation_behind(node.inputs[0]), quantize_after(node)
    if source and output and source.grid == output[1]:
        return Match([node, output[0]], [source.levels], {"factors": factors})
    images = required_input(node, 0)
    return Match([node], [images], {"factors": factors}, to_float=images.dtype == ir.DataType.FLOAT)


def _whole_factors(resize: ir.Node) -> list[int] | None:
    scales, sizes = constant_of(input_at(resize, 2)), constant_of(input_at(resize, 3))
    shape = required_input(resize, 0).shape
    stretches = attribute(resize, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if sizes is not None and stretches and shape is not None and shape.is_static():
        scales = sizes / np.maximum(shape.numpy(), 1)
    if scales is None or scales.shape != (4,) or tuple(scales[:2]) != (1, 1):
        return None
    return (
        [int(scale) for scale in scales[2:]] if (scales % 1 == 0).all() and scales.all() else None
    )


OP = NativeOp("RepeatPixels", _BODY, lambda node: is_op(node, "Resize"), _match, on_images=True)
