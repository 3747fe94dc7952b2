"""Lowers a small model, and holds it to its source."""

import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.lower import lower
from tests.graphs import normal, run_model
from tests.optimizer.native.models import Int8, qdq_model, run_kernels

STEP = 0.05
IMAGES = {"x": normal(2, 8, 6, 5)}
ROWS = {"x": normal(5, 12)}


def image_model(body, outputs="float[?,?,?,?] y", **weights):
    return qdq_model(
        f"g (float[N,8,H,W] x) => ({outputs}) {{ input = QDQ[0.03, 128](x) \n {body} }}",
        **{"w": Int8((8, 8, 3, 3)), **weights},
    )


def after_conv(body, *outputs, **weights):
    return image_model(f"conv = Conv<pads=[1,1,1,1]>(input, w) \n {body}", *outputs, **weights)


def row_model(body, **weights):
    graph = f"g (float[N,12] x) => (float[N,?] y) {{ input = QDQ[0.03, 128](x) \n {body} }}"
    return qdq_model(graph, **weights)


def fused(lowering):
    nodes = (node for node in lowering.model.graph if node.name in lowering.layers)
    return {node.name: node.metadata_props[ops.FUSED_OPS_KEY] for node in nodes}


def lower_and_compare(model, feed, folder, tolerance=STEP, skip=()):
    """The lowered model must answer like the Q/DQ graph, with the library and without it."""
    lowering = lower(model, skip)
    onnx.checker.check_model(ir.to_proto(lowering.model), full_check=True)
    assert ir.to_proto(lowering.model).graph.output == ir.to_proto(model).graph.output
    expected = run_model(model, feed, folder, optimize=False)
    for got in (run_kernels(lowering.model, feed, folder), run_model(lowering.model, feed, folder)):
        assert list(got) == list(expected)
        for name, wanted in expected.items():
            assert np.ptp(wanted) > 10 * tolerance
            np.testing.assert_allclose(got[name], wanted, atol=tolerance * 1.001, strict=True)
    return lowering
