"""Does fusion time grow linearly? Times `fuse` on residual blocks of 2,000 and 20,000 nodes.

Run it as `python benchmarks/fusion_scaling.py`. It exits with 1 if a node of the larger graph
costs over twice as much to rewrite. The whole of `fuse` is shown too: it adds the lossless check,
which is mostly ONNX Runtime loading the models.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.build import build
from fusewright.optimizer.fusion.fuse import fuse
from fusewright.optimizer.fusion.normalize import working_copy
from fusewright.optimizer.workload.model import SourceModel

SIZES = (2_000, 20_000)
MAX_GROWTH = 2.0
CHANNELS = 4
BLOCK = """
    p{i} = Pad(x{i}, pads)  c{i} = Conv(p{i}, w{i})
    n{i} = BatchNormalization(c{i}, small, small, small, small)
    m{i} = Mul(n{i}, half)  d{i} = Dropout(m{i})
    s{i} = Shape(d{i})  r{i} = Reshape(d{i}, s{i})
    a{i} = Add(r{i}, x{i})  e{i} = Identity(a{i})  x{next} = Relu(e{i})
"""
BLOCK_NODES = BLOCK.count("=")


def residual_network(nodes: int, folder: Path) -> SourceModel:
    blocks = nodes // BLOCK_NODES
    tensor = f"float[N,{CHANNELS},4,4]"
    body = "".join(BLOCK.format(i=i, next=i + 1) for i in range(blocks))
    header = '<ir_version: 8, opset_import: ["": 17]>'
    proto = onnx.parser.parse_model(f"{header} g ({tensor} x0) => ({tensor} x{blocks}) {{{body}}}")
    weights = np.random.default_rng(0).normal(0, 0.01, (blocks, CHANNELS, CHANNELS, 3, 3))
    constants = {
        "pads": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        "small": np.full(CHANNELS, 0.01, np.float32),
        "half": np.array(0.5, np.float32),
        **{f"w{i}": weight.astype(np.float32) for i, weight in enumerate(weights)},
    }
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, k) for k, a in constants.items())
    path = folder / "model.onnx"
    onnx.save(proto, path)
    return SourceModel(path.name, path, path.stat().st_size, ir.load(path), (), (f"x{blocks}",))


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(nodes: int, folder: Path) -> float:
    """Print one row, and return the seconds of rewriting for each node."""
    source = residual_network(nodes, folder)
    feeds = [{"x0": np.ones((1, CHANNELS, 4, 4), np.float32)}]
    rule_ids = [rule.id for rule in catalogue.SHARED]
    rewriting = cpu_seconds(lambda: build(working_copy(source), rule_ids, folder))
    whole = cpu_seconds(lambda: fuse(source, feeds, folder, lambda _, __: False))
    print(f"{nodes:>7,} nodes  rewriting {rewriting:6.2f} s  all of fuse {whole:6.2f} s")
    return rewriting / nodes


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(nodes, Path(folder)) for nodes in SIZES)
    print(f"Rewriting a node of the larger graph takes {large / small:.2f} times as long.")
    return int(large / small > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
