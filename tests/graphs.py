"""Small models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.native.ops import without_variant
from fusewright.optimizer.runtimes.session import Session


def parse_model(graph, *, opset=17, ir_version=10, domains=None, **weights):
    """Parse a graph; each keyword becomes an initializer (float64 arrays as float32)."""
    imports = ", ".join(f'"{name}": {v}' for name, v in {"": opset, **(domains or {})}.items())
    proto = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>{graph}")
    for name, weight in weights.items():
        array = np.asarray(weight)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return ir.from_proto(proto)


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).normal(size=shape)).astype(np.float32)


def op_types(model):
    """Native ops without their variant's number."""
    return [without_variant(node.op_type) for node in model.graph]


def run_model(model, feed, folder, **session_options):
    path = save_model(model, folder / "under_test.onnx")
    return Session(path, threads=1, **session_options).run(feed)
