"""A small residual CNN with samples, for someone who has no model at hand.

Its weights are seeded, not trained. It still quantizes as a trained network does, because each
BatchNorm holds the statistics of the samples, and the head reads the directions in which the
pooled features vary most.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

MODEL_FILE = "model.onnx"
SAMPLES_FILE = "samples.npz"

_SAMPLES = 128
_FITTED_SAMPLES = 48
_SIDE = 64
_SCORES = 10
_LEAKY_SLOPE = 0.1
_EPSILON = 1e-5

Array = NDArray[Any]


def write_example(folder: Path) -> None:
    """Write `model.onnx` and `samples.npz` into `folder`, the same ones every time."""
    rng = np.random.default_rng(0)
    images = _images(rng)
    model = _network(images[:_FITTED_SAMPLES], rng)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / MODEL_FILE)
    np.savez(folder / SAMPLES_FILE, image=images)


def _images(rng: np.random.Generator) -> Array:
    """Soft patches of coloured waves on a plain ground, with pixels in [-1, 1]."""
    y, x = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j].astype(np.float32)

    def draw(low: float, high: float, channels: int = 1) -> Array:
        return rng.uniform(low, high, (_SAMPLES, channels, 1, 1)).astype(np.float32)

    canvas = draw(-0.8, 0.8, channels=3)
    for _ in range(3):
        angle = draw(0, np.pi)
        wave = np.sin(draw(2, 24) * (x * np.cos(angle) + y * np.sin(angle)) + draw(0, 2 * np.pi))
        distance = np.hypot(x - draw(-0.7, 0.7), y - draw(-0.7, 0.7))
        patch = np.exp(-np.square(distance / draw(0.5, 1.5)))
        canvas = canvas + draw(-1, 1, channels=3) * wave * patch
    return np.asarray(np.tanh(canvas), np.float32)


@dataclass(frozen=True)
class _Tensor:
    """A value of the graph, with what it holds on the fitted samples."""

    name: str
    values: Array


class _Builder:
    """Adds layers to a graph and runs them as it goes, so that each can be fitted to its input."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def residual_block(self, name: str, x: _Tensor, width: int, *, leaky: bool = False) -> _Tensor:
        """Halves the resolution where it widens, and then projects the shortcut."""
        widens = width != x.values.shape[1]
        y = self.conv_norm(f"{name}.first", x, width, stride=2 if widens else 1, bias=leaky)
        y = (self.leaky_relu if leaky else self.relu)(f"{name}.first.activation", y)
        y = self.conv_norm(f"{name}.second", y, width, gain=0.4)
        if widens:
            x = self.conv_norm(f"{name}.shortcut", x, width, kernel=1, stride=2)
        total = _Tensor(self._node("Add", f"{name}.add", [y, x]), y.values + x.values)
        return self.relu(f"{name}.activation", total)

    def conv_norm(
        self,
        name: str,
        x: _Tensor,
        width: int,
        *,
        kernel: int = 3,
        stride: int = 1,
        bias: bool = False,
        gain: float = 1.0,
    ) -> _Tensor:
        y = self._conv(f"{name}.conv", x, width, kernel, stride, bias)
        return self._batch_norm(f"{name}.norm", y, gain)

    def relu(self, name: str, x: _Tensor) -> _Tensor:
        return _Tensor(self._node("Relu", name, [x]), np.maximum(x.values, 0))

    def leaky_relu(self, name: str, x: _Tensor) -> _Tensor:
        output = self._node("LeakyRelu", name, [x], alpha=_LEAKY_SLOPE)
        return _Tensor(output, np.maximum(x.values, _LEAKY_SLOPE * x.values))

    def max_pool(self, name: str, x: _Tensor) -> _Tensor:
        output = self._node("MaxPool", name, [x], kernel_shape=[2, 2], strides=[2, 2])
        rows = np.maximum(x.values[:, :, ::2], x.values[:, :, 1::2])
        return _Tensor(output, np.maximum(rows[..., ::2], rows[..., 1::2]))

    def head(self, name: str, x: _Tensor) -> None:
        pooled = x.values.mean(axis=(2, 3))
        x = _Tensor(self._node("GlobalAveragePool", "pool", [x]), pooled)
        x = _Tensor(self._node("Flatten", "flatten", [x]), pooled)
        centre = pooled.mean(axis=0)
        directions = np.linalg.svd(pooled - centre, full_matrices=False).Vh[:_SCORES]
        weight = self._rng.normal(size=(_SCORES, _SCORES)) @ directions
        self._node("Gemm", name, [x], {"weight": weight, "bias": -weight @ centre}, transB=1)

    def _conv(
        self, name: str, x: _Tensor, width: int, kernel: int, stride: int, bias: bool
    ) -> _Tensor:
        shape = (width, x.values.shape[1], kernel, kernel)
        weight = self._rng.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))
        offset = self._rng.normal(0, 0.1, width) if bias else np.zeros(width)
        weights = {"weight": weight, "bias": offset} if bias else {"weight": weight}
        geometry = {
            "kernel_shape": [kernel] * 2,
            "strides": [stride] * 2,
            "pads": [kernel // 2] * 4,
        }
        output = self._node("Conv", name, [x], weights, **geometry)
        return _Tensor(output, _convolve(x.values, weight, stride) + _per_channel(offset))

    def _batch_norm(self, name: str, x: _Tensor, gain: float) -> _Tensor:
        mean, variance = x.values.mean(axis=(0, 2, 3)), x.values.var(axis=(0, 2, 3))
        scale = gain * self._rng.uniform(0.8, 1.2, mean.size)
        shift = gain * self._rng.normal(0.2, 0.2, mean.size)
        weights = {"scale": scale, "shift": shift, "mean": mean, "variance": variance}
        output = self._node("BatchNormalization", name, [x], weights, epsilon=_EPSILON)
        factor = scale / np.sqrt(variance + _EPSILON)
        values = x.values * _per_channel(factor) + _per_channel(shift - mean * factor)
        return _Tensor(output, values)

    def _node(
        self,
        op_type: str,
        name: str,
        inputs: list[_Tensor],
        weights: dict[str, Array] | None = None,
        **attributes: Any,
    ) -> str:
        named = {f"{name}.{role}": array for role, array in (weights or {}).items()}
        self.weights += [numpy_helper.from_array(a.astype(np.float32), n) for n, a in named.items()]
        input_names = [*(tensor.name for tensor in inputs), *named]
        self.nodes.append(helper.make_node(op_type, input_names, [name], name, **attributes))
        return name


def _convolve(images: Array, weight: Array, stride: int) -> Array:
    kernel = weight.shape[-1]
    margin = (kernel // 2, kernel // 2)
    padded = np.pad(images.transpose(0, 2, 3, 1), ((0, 0), margin, margin, (0, 0)))
    windows = sliding_window_view(padded, (kernel, kernel), axis=(1, 2))[:, ::stride, ::stride]
    sums = np.tensordot(
        np.moveaxis(windows, 3, 5), weight.astype(np.float32).transpose(2, 3, 1, 0), 3
    )
    return sums.transpose(0, 3, 1, 2)


def _per_channel(vector: Array) -> Array:
    return vector.astype(np.float32)[:, None, None]


def _network(images: Array, rng: np.random.Generator) -> onnx.ModelProto:
    layers = _Builder(rng)
    x = layers.conv_norm("stem", _Tensor("image", images), 32, bias=True)
    x = layers.max_pool("stem.pool", layers.relu("stem.activation", x))
    x = layers.residual_block("block1", x, 32)
    x = layers.residual_block("block2", x, 64, leaky=True)
    x = layers.residual_block("block3", x, 64)
    x = layers.residual_block("block4", x, 128)
    layers.head("scores", x)

    float32 = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        layers.nodes,
        "example",
        [helper.make_tensor_value_info("image", float32, ["batch", 3, _SIDE, _SIDE])],
        [helper.make_tensor_value_info("scores", float32, ["batch", _SCORES])],
        layers.weights,
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, producer_name="fusewright"
    )
