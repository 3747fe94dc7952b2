"""The reference that `.ci/check-cuda` holds the kernel to gives the bits of the definitions."""

import numpy as np
import pytest

from fusewright.optimizer.cuda import nodes
from fusewright.optimizer.cuda.programs import STEP_KINDS
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.verify import trace_definitions
from tests.graphs import normal
from tests.optimizer.cuda import reference
from tests.optimizer.native.lowering import IMAGES, ROWS, after_conv, image_model, row_model
from tests.optimizer.native.models import Int8

WINDOW = "<pads=[2,0,1,3], strides=[2,1], dilations=[1,2], group=2>"
MODELS = {
    "add clip": lambda: after_conv("a = Add(conv, input) b = Relu(a) y = QDQ[0.05, 77](b)"),
    "leaky_relu": lambda: after_conv("y = LeakyRelu<alpha=0.1>(conv)"),
    "hard_gate add": lambda: after_conv("a = HardSwish(conv) y = Add(a, x)"),
    "curve affine": lambda: after_conv("a = Sigmoid(conv) y = QDQ[0.004, 0](a)"),
    "gate": lambda: after_conv("a = Sigmoid(conv) y = Mul(conv, a)"),
    "": lambda: image_model(f"y = Conv{WINDOW}(input, w)", w=Int8((6, 4, 2, 3))),
    "clip multiply": lambda: row_model(
        "a = MatMul(input, w) b = Relu(a) y = Mul(b, k)", w=Int8((12, 7), 1), k=normal(7)
    ),
    "multiply": lambda: row_model("a = Gemm<transB=1>(input, w) y = Mul(a, x)", w=Int8((12, 12))),
}


@pytest.mark.parametrize("steps", MODELS)
def test_a_node_as_a_layer_computes_what_its_definition_does(steps, tmp_path):
    model = lower(MODELS[steps]()).model
    [node] = nodes.kernel_nodes(model)
    feed = IMAGES if ops.base_op(node) == ops.CONV else ROWS
    [trace] = trace_definitions(model, [node], [feed], tmp_path, 1)

    layer, call = nodes.layer_of(node), nodes.call_of(node, trace)

    assert " ".join(step.kind for step in layer.steps).startswith(steps)
    ours = reference.call_of(layer, call.levels, call.operand)
    assert layer.output_shape(call.levels.shape) == call.output.shape
    np.testing.assert_array_equal(ours.sums, call.sums)
    assert ours.output.tobytes() == call.output.tobytes() and np.ptp(call.output) > 0


def test_the_models_have_every_step_that_the_kernel_has():
    assert set(" ".join(MODELS).split()) == set(STEP_KINDS) <= ops.STEP_ARGUMENTS.keys()
