"""One call of a layer on a device: as the fused kernel, as its bare sums, or in separate passes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.cuda import packing, programs
from fusewright.optimizer.cuda.arguments import ARGUMENTS, MAX_STEPS
from fusewright.optimizer.cuda.device import Buffer, Device, Launch
from fusewright.optimizer.cuda.layer import Int8Layer, Step
from fusewright.optimizer.cuda.programs import CHUNK_BYTES, PASS_THREADS, Element, Tile
from fusewright.optimizer.graph.declined import DeclinedError

_DTYPES: dict[Element, type] = {"Level": np.uint8, "Float": np.float32, "Sum": np.int32}
_MAX_ELEMENTS, _MAX_PIXELS = 2**31 - 1, 2**20
_PASS_RUN = CHUNK_BYTES // 4
# An output starts out as this, so that a place that the kernel skips cannot pass for right.
_UNWRITTEN = 0xA5


@dataclass(frozen=True)
class Computation:
    launches: Sequence[Launch]
    output: Buffer
    element: Element


class PlacedCall:
    """Its inputs are on the device. Raises DeclinedError for what the kernel does not cover."""

    def __init__(
        self,
        device: Device,
        layer: Int8Layer,
        levels: NDArray[np.uint8],
        operand: NDArray[Any] | None,
    ) -> None:
        self._device, self._shape = device, layer.output_shape(levels.shape)
        self._layer = layer = packing.with_wide_groups(layer)
        _check_covered(layer, levels, self._shape)
        self._rows, self._outputs = math.prod(self._shape[:-1]), self._shape[-1]
        self._group_inputs = layer.weights.shape[1]
        self._group_outputs = self._outputs // layer.groups
        self._result: Element = "Float" if layer.output_zero_point is None else "Level"
        self._operand: Element = "None"
        self._weights: dict[int, Buffer] = {}
        self.tiles = programs.tiles_for(
            device.architecture, self._group_inputs, self._group_outputs
        )

        height, width = levels.shape[1:3] if layer.is_conv else (1, self._rows)
        output_height, output_width = self._shape[1:3] if layer.is_conv else (1, self._rows)
        self._numbers = {
            "rows": self._rows,
            "slices": packing.slices_of(layer),
            "groups": layer.groups,
            "inputs": levels.shape[-1],
            "group_inputs": self._group_inputs,
            "outputs": self._outputs,
            "group_outputs": self._group_outputs,
            "height": height,
            "width": width,
            "output_height": output_height,
            "output_width": output_width,
            "stride_down": layer.strides[0],
            "stride_right": layer.strides[1],
            "pad_top": layer.pads[0],
            "pad_left": layer.pads[1],
            "input_zero_point": layer.input_zero_point,
            "output_zero_point": layer.output_zero_point or 0,
        }
        arrays: dict[str, NDArray[Any]] = {
            "input": levels,
            "taps": packing.taps_of(layer, width),
            "first_sums": packing.first_sums(layer),
            "scale": layer.scale,
            "bias": layer.bias,
        }
        if operand is not None:
            arrays["operand"] = rows = _as_rows(operand, self._shape)
            self._numbers["operand_stride"] = self._outputs if len(rows) > 1 else 0
            self._operand = "Level" if operand.dtype == np.uint8 else "Float"
        self._buffers = {n: device.upload(np.ascontiguousarray(a)) for n, a in arrays.items()}

    def fused(self, tile: Tile) -> Computation:
        return self._product(tile, self._result, self._layer.steps)

    def sums(self, tile: Tile) -> Computation:
        return self._product(tile, "Sum", ())

    def unfused(self, sums: Computation) -> Computation:
        """A pass for each step, as on the CPU. The first also scales, and the last also rounds."""
        for step in self._layer.steps[:-1]:
            sums = self._with_pass(sums, "Float", [step])
        return self._with_pass(sums, self._result, self._layer.steps[-1:])

    def result_of(self, computation: Computation) -> NDArray[Any]:
        self._device.run(computation.launches)
        result: NDArray[Any] = np.empty(self._shape, _DTYPES[computation.element])
        self._device.download(computation.output, result)
        return result

    def _product(self, tile: Tile, element: Element, steps: Sequence[Step]) -> Computation:
        layer, output = self._layer, self._new_output(element)
        if tile.columns not in self._weights:
            packed = packing.packed_weights(layer, tile.columns)
            self._weights[tile.columns] = self._device.upload(packed)
        whole_runs = self._group_outputs * _bytes_of(element) % CHUNK_BYTES == 0
        width = programs.load_width(self._group_inputs)
        epilogue = self._epilogue(element, whole_runs, steps)
        program = programs.product_program(tile, width, layer.is_pointwise, epilogue)
        padded = packing.padded_outputs(layer, tile.columns)
        blocks = math.ceil(self._rows / tile.rows) * layer.groups * padded // tile.columns
        buffers = self._buffers | {"weights": self._weights[tile.columns], "output": output}
        arguments = _arguments(buffers, self._numbers | {"padded_outputs": padded}, steps)
        launch = Launch(program, blocks, tile.threads, arguments, [*buffers.values()])
        return Computation([launch], output, element)

    def _with_pass(
        self, before: Computation, element: Element, steps: Sequence[Step]
    ) -> Computation:
        output = self._new_output(element)
        epilogue = self._epilogue(element, self._outputs % _PASS_RUN == 0, steps)
        program = programs.pass_program(before.element, epilogue)
        blocks = math.ceil(self._rows * math.ceil(self._outputs / _PASS_RUN) / PASS_THREADS)
        buffers = self._buffers | {"input": before.output, "output": output}
        arguments = _arguments(buffers, self._numbers, steps)
        launch = Launch(program, blocks, PASS_THREADS, arguments, [*buffers.values()])
        return Computation([*before.launches, launch], output, element)

    def _epilogue(self, element: Element, whole_runs: bool, steps: Sequence[Step]) -> str:
        operand = self._operand if any(step.reads_operand for step in steps) else "None"
        return programs.epilogue_type(element, operand, whole_runs, [step.kind for step in steps])

    def _new_output(self, element: Element) -> Buffer:
        size = math.prod(self._shape) * _bytes_of(element)
        return self._device.upload(np.full(size, _UNWRITTEN, np.uint8))


def _bytes_of(element: Element) -> int:
    return np.dtype(_DTYPES[element]).itemsize


def _check_covered(layer: Int8Layer, levels: NDArray[np.uint8], shape: tuple[int, ...]) -> None:
    if unknown := [step.kind for step in layer.steps if step.kind not in programs.STEP_KINDS]:
        raise DeclinedError(f"the CUDA kernel has no step '{unknown[0]}'")
    if len(layer.steps) > MAX_STEPS:
        raise DeclinedError(f"its epilogue has more than {MAX_STEPS} steps")
    if max(*layer.spans, *layer.pads, *layer.strides) > _MAX_PIXELS:
        raise DeclinedError(f"its window, padding or stride is over {_MAX_PIXELS} pixels")
    if max(levels.size, layer.weights.size, math.prod(shape)) > _MAX_ELEMENTS:
        raise DeclinedError("one of its tensors is too large for 32-bit offsets")
    if not levels.size or min(shape) < 1:
        raise DeclinedError("its input or its output is empty")


def _as_rows(operand: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """One row for all, or else one for each of the output's."""
    if np.broadcast_shapes(operand.shape, shape) != shape:
        raise DeclinedError("its second operand broadcasts its output to a larger shape")
    if math.prod(operand.shape[:-1]) == 1:
        return np.broadcast_to(operand.reshape(1, -1), (1, shape[-1]))
    return np.broadcast_to(operand, shape).reshape(-1, shape[-1])


def _arguments(
    buffers: dict[str, Buffer], numbers: dict[str, int], steps: Sequence[Step]
) -> NDArray[np.void]:
    arguments = np.zeros(1, ARGUMENTS)
    for name, value in (numbers | {name: each.ptr for name, each in buffers.items()}).items():
        arguments[name] = value
    for index, step in enumerate(steps):
        arguments["steps"][0, index, : len(step.arguments)] = step.arguments
    return arguments
