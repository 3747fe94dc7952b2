"""Which nodes must stay in float32 because their values do not fit float16, and why."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.float16 import FLOAT32, float_operands
from fusewright.optimizer.graph.query import constant_of, name_of
from fusewright.optimizer.quantization.growth import Growth
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.tap import Tap

_LIMITS = np.finfo(np.float16)
# Inputs that calibration did not see may give larger activations.
_HEADROOM = 4


def measure_peaks(
    model: ir.Model, nodes: Iterable[ir.Node], feeds: Iterable[Feed], scratch: Path
) -> dict[str, float]:
    """The largest finite magnitude of the nodes' activations and of the model's integer inputs."""
    integers = [v for v in model.graph.inputs if v.dtype is not None and v.dtype.is_integer()]
    values = [*integers, *(value for node in nodes for value in _float_values(node))]
    peaks = {name_of(value): 0.0 for value in values if constant_of(value) is None}
    tap = Tap(model, list(peaks), scratch)
    for feed in feeds:
        peaks = {name: max(peaks[name], _peak(tensor)) for name, tensor in tap(feed).items()}
    return peaks


def why_float32(
    node: ir.Node, peaks: Mapping[str, float], masked: Collection[ir.Node]
) -> str | None:
    """`masked` has the nodes that large constants reach. Only activations in `peaks` count."""
    for value in _float_values(node):
        array = constant_of(value)
        peak = peaks.get(name_of(value), 0) if array is None else _peak(array)
        what = "activations" if array is None else "constants"
        if peak * (_HEADROOM if array is None else 1) > float(_LIMITS.max):
            return f"its {what} would overflow float16"
        # A whole tensor this small, such as an epsilon, loses its digits or becomes zero.
        if 0 < peak < float(_LIMITS.smallest_normal):
            return f"its {what} would vanish in float16"
    return "a mask or other constant too large for float16 reaches it" if node in masked else None


def room_to_grow(nodes: Iterable[ir.Node], peaks: Mapping[str, float], growth: Growth) -> float:
    """How many times longer than the samples an input can be before one of these overflows."""
    values = (value for node in nodes for value in _float_values(node))
    growing = [(peaks.get(name_of(v), 0), growth.degree(v)) for v in values if growth.degree(v) > 0]
    with np.errstate(divide="ignore", over="ignore"):
        rooms = [
            (float(_LIMITS.max) / np.float64(peak)) ** (1 / degree) for peak, degree in growing
        ]
    return float(min(rooms, default=np.inf))


def _float_values(node: ir.Node) -> list[ir.Value]:
    results = (value for value in node.outputs if value.dtype == FLOAT32 and value.name)
    return [*float_operands(node).values(), *results]


def _peak(tensor: NDArray[np.float32]) -> float:
    """Infinities and NaN are the same in both types."""
    peak = max(float(tensor.max(initial=0)), -float(tensor.min(initial=0)))
    return peak if np.isfinite(peak) else _peak(tensor[np.isfinite(tensor)])
