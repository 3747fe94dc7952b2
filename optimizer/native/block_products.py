"""Reads a MatMulNBits with its bias, and the gate that two of them form in an MLP."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    RUNTIME_DOMAIN,
    attribute,
    constant_of,
    input_at,
    is_op,
    other_input,
    required_input,
    sole_consumer,
)

# At this level the runtime rounds the input to 8 bits too.
_INT8_ACCURACY = 4
_BLOCKS = (16, 32, 64, 128, 256)
# GELU's tanh form is x * sigmoid(a x + b x^3).
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_GELU = (_GELU_SLOPE, 0.044715 * _GELU_SLOPE)


@dataclass(frozen=True)
class BlockProduct:
    nodes: list[ir.Node]
    """The MatMulNBits, and any Add of a bias."""
    zero_points: NDArray[np.uint8]
    """One byte for each block, or the middle level alone."""
    bias: NDArray[np.float32]

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def bits(self) -> int:
        return int(attribute(self.node, "bits", 4))


@dataclass(frozen=True)
class Gate:
    """activation(gate) * up, where activation(x) = x * sigmoid(linear * x + cubic * x^3)."""

    gate: BlockProduct
    up: BlockProduct
    nodes: list[ir.Node]
    """The activation, and the Mul."""
    slopes: tuple[float, float]


def is_block_product(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (RUNTIME_DOMAIN, "MatMulNBits")


def read_product(node: ir.Node) -> BlockProduct:
    depth, channels, block = (attribute(node, name, 0) for name in ("K", "N", "block_size"))
    bits = attribute(node, "bits", 4)
    if bits not in (4, 8) or block not in _BLOCKS:
        raise DeclinedError("its weights are not in 4 or 8 bits, in blocks of 16 to 256")
    if attribute(node, "accuracy_level") != _INT8_ACCURACY:
        raise DeclinedError("it asks for its input in float, and the kernel would round that")
    if input_at(node, 4) or attribute(node, "weight_prepacked"):
        raise DeclinedError("its weights are not in their usual order")
    levels, scales, blocks = *map(constant_of, node.inputs[1:3]), -(-depth // block)
    if levels is None or not levels.size or levels.shape != (channels, blocks, block * bits // 8):
        raise DeclinedError("its weights are not a constant of [channels, blocks, bytes]")
    if scales is None or scales.dtype != np.float32 or scales.size != channels * blocks:
        raise DeclinedError("its scales are not float32 constants")

    bias = constant_of(node.inputs[5]) if input_at(node, 5) else np.zeros(channels, np.float32)
    if bias is None or bias.shape != (channels,):
        raise DeclinedError("its bias is not a constant")
    nodes, add = [node], sole_consumer(node.outputs[0])
    if add and is_op(add, "Add"):
        more = constant_of(other_input(add, node.outputs[0]))
        if more is not None and more.shape == (channels,):
            nodes, bias = [node, add], bias + more
    return BlockProduct(nodes, _zero_points(node, bits, channels, blocks), bias)


def _zero_points(node: ir.Node, bits: int, channels: int, blocks: int) -> NDArray[np.uint8]:
    middle = np.full((1, 1, 1), 2 ** (bits - 1), np.uint8)
    if not input_at(node, 3):
        return middle
    stored, row_bytes = constant_of(node.inputs[3]), -(-blocks * bits // 8)
    if stored is None or stored.dtype != np.uint8 or stored.size != channels * row_bytes:
        raise DeclinedError("its zero points are not constant integers")
    each = stored.reshape(channels, -1, 1)
    if bits == 4:
        each = np.concatenate([each & 15, each >> 4], axis=2).reshape(channels, -1, 1)[:, :blocks]
    return middle if (each == middle).all() else each


def find_gate(gate: BlockProduct, up: BlockProduct) -> Gate | None:
    mul, readers = sole_consumer(up.result), gate.result.consumers()
    if mul is None or not is_op(mul, "Mul") or len(gate.bias) != len(up.bias):
        return None
    activated = other_input(mul, up.result)
    last = activated.producer()
    if last not in readers or last is None or not sole_consumer(activated):
        return None
    if gate.result.is_graph_output():
        return None
    if len(readers) == 1 and is_op(last, "Gelu") and attribute(last, "approximate") == "tanh":
        return Gate(gate, up, [last, mul], _GELU)
    if len(readers) == 1 and is_op(last, "Swish"):
        return Gate(gate, up, [last, mul], (attribute(last, "alpha", 1.0), 0.0))
    if len(readers) == 2 and is_op(last, "Mul"):
        share = other_input(last, gate.result)
        sigmoid = share.producer()
        if sigmoid and sigmoid in readers and is_op(sigmoid, "Sigmoid") and sole_consumer(share):
            return Gate(gate, up, [sigmoid, last, mul], (1.0, 0.0))
    return None


def operands_of(product: BlockProduct) -> list[ir.Value]:
    """Its levels and scales themselves, so that a tied table goes on sharing them."""
    return [required_input(product.node, 1), required_input(product.node, 2)]
