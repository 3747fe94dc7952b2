"""Times ResNet-50's Convs on a GPU: fused against unfused, and against cuDNN in FP16.

`.ci/check-cuda` runs it. The weights and the inputs are random, and every layer is verified first.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.cuda.device import Device
from fusewright.optimizer.cuda.gpu import CALLS_IN_GRAPH
from fusewright.optimizer.cuda.layer import Call, Int8Layer, Step
from fusewright.optimizer.cuda.trial import Trial, try_layer

HEADINGS = (
    "| layer | epilogue | count | tile | fused, µs | over unfused | over FP16 |\n"
    "|---|---|---|---|---|---|---|"
)

# TensorRT's symmetric levels, shifted to uint8 as lowering does.
_ZERO = 128
_RELU, _ADD = Step("clip", (0.0, float(np.finfo(np.float32).max))), Step("add", (0.5, _ZERO))
_STEPS = {"ReLU": (_RELU,), "Add+ReLU": (_ADD, _RELU), "none": ()}
_REPLAYS = 9


@dataclass(frozen=True)
class Conv:
    size: int
    """The input's height and width."""
    inputs: int
    outputs: int
    window: int
    ending: Literal["ReLU", "Add+ReLU", "none"]
    stride: int = 1
    count: int = 1
    """In the network."""

    def __str__(self) -> str:
        stride = f", stride {self.stride}" if self.stride > 1 else ""
        return (
            f"{self.window}x{self.window}, {self.inputs} to {self.outputs}, {self.size} px{stride}"
        )


@dataclass(frozen=True)
class Row:
    conv: Conv
    tile: str
    fused_ms: float
    unfused_ms: float
    fp16_ms: float | None

    def __str__(self) -> str:
        over_fp16 = f"{self.fp16_ms / self.fused_ms:.2f}x" if self.fp16_ms else "not run"
        return (
            f"| {self.conv} | {self.conv.ending} | {self.conv.count} | {self.tile} | "
            f"{self.fused_ms * 1000:.1f} | {self.unfused_ms / self.fused_ms:.2f}x | {over_fp16} |"
        )


Reference = Callable[[Int8Layer, NDArray[np.uint8], NDArray[np.uint8] | None], Call]
Rival = Callable[[Conv, int], float]


def resnet50() -> Iterator[Conv]:
    yield Conv(224, 3, 64, 7, "ReLU", stride=2)
    size, inputs = 56, 64
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        yield Conv(size, inputs, 4 * width, 1, "none", stride)
        yield Conv(size, inputs, width, 1, "ReLU")
        if stride > 1:
            yield Conv(size, width, width, 3, "ReLU", stride)
        size, inputs = size // stride, 4 * width
        yield Conv(size, inputs, width, 1, "ReLU", count=blocks - 1)
        yield Conv(size, width, width, 3, "ReLU", count=blocks - (stride > 1))
        yield Conv(size, width, inputs, 1, "Add+ReLU", count=blocks)


def measure(
    device: Device, conv: Conv, batch: int, reference: Reference, rival: Rival | None
) -> Row:
    trial = _trial_of(device, conv, batch, reference)
    if not (trial.tile and trial.fused_ms and trial.unfused_ms):
        raise AssertionError(f"{conv} failed: {trial.problem}")
    fp16_ms = rival(conv, batch) if rival else None
    return Row(conv, trial.tile, trial.fused_ms, trial.unfused_ms, fp16_ms)


def _trial_of(device: Device, conv: Conv, batch: int, reference: Reference) -> Trial:
    random = np.random.default_rng(0)
    shape = (conv.outputs, conv.inputs, conv.window, conv.window)
    layer = Int8Layer(
        weights=random.integers(-127, 128, shape, np.int8),
        scale=np.full(conv.outputs, 0.01 / math.sqrt(math.prod(shape[1:])), np.float32),
        bias=random.normal(0, 10, conv.outputs).astype(np.float32),
        steps=_STEPS[conv.ending],
        input_zero_point=_ZERO,
        output_zero_point=_ZERO,
        strides=(conv.stride,) * 2,
        pads=(conv.window // 2,) * 4,
    )
    levels = random.integers(0, 256, (batch, conv.size, conv.size, conv.inputs), np.uint8)
    residual = None
    if conv.ending == "Add+ReLU":
        residual = random.integers(0, 256, layer.output_shape(levels.shape), np.uint8)
    return try_layer(device, layer, [reference(layer, levels, residual)])


def cudnn_milliseconds(conv: Conv, batch: int) -> float:
    """Channels-last, with cuDNN's best algorithm, fused by cuDNN or not, whichever is faster."""
    import torch

    def half(*shape: int) -> Any:
        values = torch.randn(shape, device="cuda", dtype=torch.float16)
        return values.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else values

    def time_of(call: Callable[[], Any]) -> float:
        graph = torch.cuda.CUDAGraph()
        try:
            call()  # cuDNN tries its algorithms, which a graph cannot record.
            with torch.cuda.graph(graph):
                for _ in range(CALLS_IN_GRAPH):
                    call()
        except RuntimeError:
            if call is plain:
                raise
            return math.inf  # It may have no fused kernel for a layer.
        events = [torch.cuda.Event(enable_timing=True) for _ in range(_REPLAYS + 1)]
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        times: list[float] = [*map(torch.cuda.Event.elapsed_time, events, events[1:])]
        return statistics.median(times) / CALLS_IN_GRAPH

    torch.backends.cudnn.benchmark = True
    x, bias = half(batch, conv.inputs, conv.size, conv.size), half(conv.outputs)
    weights = half(conv.outputs, conv.inputs, conv.window, conv.window) / conv.inputs
    window = ([conv.stride] * 2, [conv.window // 2] * 2, [1, 1], 1)

    def plain() -> Any:
        # PyTorch would add a bias in a pass of its own, so leaving it out favours cuDNN.
        return torch.conv2d(x, weights, None, *window)

    residual = torch.randn_like(plain())
    ways: dict[str, list[Callable[[], Any]]] = {
        "none": [plain],
        "ReLU": [
            lambda: plain().relu_(),
            lambda: torch.cudnn_convolution_relu(x, weights, bias, *window),
        ],
        "Add+ReLU": [
            lambda: plain().add_(residual).relu_(),
            lambda: torch.cudnn_convolution_add_relu(x, weights, residual, 1.0, bias, *window),
        ],
    }
    return min(map(time_of, ways[conv.ending]))


def gains(rows: Sequence[Row]) -> dict[str, tuple[float, float]]:
    """Each gain with its target. They are ratios of total times, as the network would see them."""

    def gain(times: Sequence[tuple[Row, float]]) -> float:
        before = sum(row.conv.count * time for row, time in times)
        return before / sum(row.conv.count * row.fused_ms for row, _ in times)

    found = {
        name: (gain([(row, row.unfused_ms) for row in rows if row.conv.ending == ending]), target)
        for name, ending, target in [
            ("a fused activation", "ReLU", 1.25),
            ("a residual 1x1 layer", "Add+ReLU", 2.0),
        ]
    }
    if in_fp16 := [(row, row.fp16_ms) for row in rows if row.fp16_ms]:
        found["all layers over cuDNN in FP16"] = (gain(in_fp16), 1.0)
    return found
