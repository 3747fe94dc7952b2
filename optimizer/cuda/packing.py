"""A layer's weights and window, in the form that the kernel reads."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.cuda.arguments import TAP
from fusewright.optimizer.cuda.layer import Int8Layer
from fusewright.optimizer.cuda.programs import CHUNK_BYTES, SLICE_BYTES, load_width


def with_wide_groups(layer: Int8Layer) -> Int8Layer:
    """The same layer, with narrow groups joined until their inputs fill a chunk.

    The zeros between them cost a depthwise layer nothing, since a tile is wider still.
    """
    outputs, inputs, *window = layer.filters.shape
    joined = math.gcd(layer.groups, CHUNK_BYTES // math.gcd(inputs, CHUNK_BYTES))
    if joined == 1:
        return layer
    weights = np.zeros((outputs, joined, inputs, *window), np.int8)
    channels = np.arange(outputs)
    weights[channels, channels // (outputs // layer.groups) % joined] = layer.weights
    weights = weights.reshape(outputs, joined * inputs, *window)
    return replace(layer, weights=weights, groups=layer.groups // joined)


def slices_of(layer: Int8Layer) -> int:
    return math.ceil(math.prod(layer.weights.shape[1:]) / SLICE_BYTES)


def padded_outputs(layer: Int8Layer, columns: int) -> int:
    return math.ceil(len(layer.weights) // layer.groups / columns) * columns


def packed_weights(layer: Int8Layer, columns: int) -> NDArray[np.int8]:
    """[group, slice, output, byte], padded with zeros. The depth runs as [height, width, in]."""
    by_group = layer.filters.transpose(0, 2, 3, 1).reshape(layer.groups, -1, layer.weights[0].size)
    shape = (layer.groups, padded_outputs(layer, columns), slices_of(layer) * SLICE_BYTES)
    padded = np.zeros(shape, np.int8)
    padded[:, : by_group.shape[1], : by_group.shape[2]] = by_group
    return np.ascontiguousarray(padded.reshape(*shape[:2], -1, SLICE_BYTES).transpose(0, 2, 1, 3))


def first_sums(layer: Int8Layer) -> NDArray[np.int32]:
    totals = layer.filters.sum(axis=(1, 2, 3), dtype=np.int32)
    return np.asarray(-layer.input_zero_point * totals, np.int32)


def taps_of(layer: Int8Layer, image_width: int) -> NDArray[np.void]:
    """One for each load along the depth. The kernel reads them a slice ahead, so there are more."""
    _, inputs, height, width = layer.filters.shape
    depths = np.arange(0, (slices_of(layer) + 1) * SLICE_BYTES, load_width(inputs))
    depths[depths >= layer.weights[0].size] = 0
    line, column, channel = np.unravel_index(depths, (height, width, inputs))
    down, right = line * layer.dilations[0], column * layer.dilations[1]
    taps = np.zeros(len(depths), TAP)
    taps["offset"] = (down * image_width + right) * inputs * layer.groups + channel
    taps["down"], taps["right"] = down, right
    return taps
