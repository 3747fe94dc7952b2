"""Is calibration's memory flat in the number of samples? Compares 200 with 2,000.

Run it as `python benchmarks/calibration_memory.py`, on Linux. Each count gets a process of its own,
which streams random images through a small CNN, gathers the statistics and chooses every range.
It exits with 1 if ten times the samples take over 5% more memory.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.calibration.ranges import choose_range
from fusewright.optimizer.quantization.quantizer import calibrate

COUNTS = (200, 2_000)
MAX_GROWTH = 1.05
SIDE, CHANNELS = 64, (3, 16, 32, 64)


def network(random: np.random.Generator) -> ir.Model:
    layers = len(CHANNELS) - 1
    body = " ".join(
        f"[conv{i}] c{i} = Conv<pads=[1,1,1,1], strides=[2,2]>(x{i}, w{i})  x{i + 1} = Relu(c{i})"
        for i in range(layers)
    )
    signature = f"(float[N,3,{SIDE},{SIDE}] x0) => (float[N,{CHANNELS[-1]},H,W] x{layers})"
    header = '<ir_version: 8, opset_import: ["": 17]>'
    proto = onnx.parser.parse_model(f"{header} g {signature} {{{body}}}")
    for i in range(layers):
        weights = random.normal(0, 0.1, (CHANNELS[i + 1], CHANNELS[i], 3, 3)).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    return ir.from_proto(proto)


def peak_mb_of_calibration(count: int) -> float:
    random = np.random.default_rng(0)
    feeds = ({"x0": random.standard_normal((1, 3, SIDE, SIDE), np.float32)} for _ in range(count))
    with tempfile.TemporaryDirectory() as scratch:
        statistics = calibrate(network(random), feeds, count, Path(scratch))
    for tensor in statistics.tensors.values():
        choose_range(tensor.halves, "auto")
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(count: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peak = process.submit(peak_mb_of_calibration, count).result()
    print(f"{count:>6,} samples  peak memory {peak:6.1f} MB")
    return peak


def main() -> int:
    few, many = map(measure, COUNTS)
    print(f"Ten times the samples take {many / few:.3f} times the memory.")
    return int(many / few > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
