"""What the ops with weights share: a layer's real output is `sums * scale + bias`, by channel."""

from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.graph.qdq import Activation, Weights, activation_behind
from fusewright.optimizer.graph.query import is_constant, is_op
from fusewright.optimizer.graph.scaling import Doubles
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.epilogue import Epilogue, by_channel, longest, op_types_of
from fusewright.optimizer.native.native_op import Body, Context, Match, Usage

INPUT_ZERO = """
    wide_input_zero = Constant <value_int: int = @input_zero_point> ()
    input_zero = Cast <to = 2> (wide_input_zero)
"""


def integer_body(usage: Usage, sums: str) -> Body:
    """Products of uint8 and int8 saturate on some CPUs, but those of uint8 and uint8 never do."""
    transposed = usage.attributes.get("transposed")
    weights = f"""
        matrix = {"Transpose" if transposed else "Identity"} (weights)
        wide_weights = Cast <to = 6> (matrix)
        middle = Constant <value = int32 {{128}}> ()
        shifted_weights = Add (wide_weights, middle)
        unsigned_weights = Cast <to = 2> (shifted_weights)
        weight_zero = Cast <to = 2> (middle)
    """
    return Body(weights + sums, "transposed" if transposed else "")


def match_product(product: Match, scale: Doubles, bias: Doubles, context: Context) -> Match:
    """With as long an epilogue as the kernel can take."""
    if is_constant(product.inputs[0]):
        raise DeclinedError("its input is a constant")
    nodes = tuple(product.nodes)
    on_images = any(is_op(node, "Conv", "ConvInteger") for node in nodes)
    bare = Epilogue(nodes, nodes[-1].outputs[0], scale, bias, on_images)
    epilogue = longest(bare, context.layout.is_only_entered) or bare
    label = "+".join([product.label, *op_types_of(epilogue.nodes[len(nodes) :])])
    return replace(product, nodes=epilogue.nodes, label=label, epilogue=epilogue)


def int8_input(layer: Layer) -> Activation:
    if (activation := activation_behind(layer.input)) is None:
        raise DeclinedError("its input is not uint8 with one constant float32 scale")
    return activation


def match_int8(
    layer: Layer, source: Activation, weights: Weights, attributes: dict[str, Any], context: Context
) -> Match:
    channels = len(weights.scales)
    check_depth(weights.levels.size // channels)
    attributes = {"input_zero_point": source.grid.zero_point, **attributes}
    node, constants = layer.node, {"weights": weights.levels}
    product = Match([node], [source.levels], attributes, node.op_type, constants=constants)
    scale = weights.scales * source.grid.scale * layer.alpha
    return match_product(product, scale, bias_of(layer, channels), context)


def bias_of(layer: Layer, channels: int) -> Doubles:
    if layer.bias_value is None:
        return np.zeros(channels)
    bias = by_channel(layer.bias_value, channels, on_images=False, max_rank=2)
    if bias is None:
        raise DeclinedError("its bias is not one constant for each output channel")
    return bias * layer.beta


def check_depth(depth: int) -> None:
    if depth > ops.MAX_DEPTH:
        raise DeclinedError(f"a sum of over {ops.MAX_DEPTH} products could overflow 32 bits")
