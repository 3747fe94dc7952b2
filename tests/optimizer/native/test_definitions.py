"""Each body has a name of its own, which the library knows."""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import run_model
from tests.optimizer.native.lowering import IMAGES, image_model, lower_and_compare
from tests.optimizer.native.models import STORED_ABI_1, small_resnet


def with_epilogues(count):
    """Convs of one input, each with another list of three activations."""
    choices = ["Relu", "LeakyRelu", "HardSwish", "HardSigmoid"]
    lines = []
    for index in range(count):
        a, b, c = (choices[index // base % 4] for base in (1, 4, 16))
        lines.append(
            f"c{index} = Conv(input, w)  a{index} = {a}(c{index})  s{index} = Sub(one, a{index})"
            f"  b{index} = {b}(s{index})  t{index} = Sub(one, b{index})  y{index} = {c}(t{index})"
        )
    outputs = ", ".join(f"float[?,?,?,?] y{index}" for index in range(count))
    return image_model("\n".join(lines), outputs, one=np.float32(1))


def test_nodes_share_a_name_only_where_they_share_a_body(tmp_path):
    model = lower_and_compare(*small_resnet(), tmp_path).model
    convs = {n.op_type: n for n in ops.native_nodes(model) if ops.base_op(n) == ops.CONV}
    assert len({node.attributes["steps"].value for node in convs.values()}) == len(convs) > 1
    assert not any(each.overload for each in (*model.graph, *model.functions.values()))


def test_layers_beyond_the_last_name_stay_with_the_runtime(tmp_path):
    lowering = lower_and_compare(with_epilogues(24), IMAGES, tmp_path, tolerance=1e-3)
    names = {node.op_type for node in ops.native_nodes(lowering.model)}
    assert names >= set(ops.variants_of(ops.CONV + ops.TO_FLOAT))
    assert any("12 other epilogues" in each.reason for each in lowering.declined)


def test_a_model_of_abi_1_runs_on_the_kernels(tmp_path):
    nodes = ops.native_nodes(ir.load(STORED_ABI_1))
    assert any(node.overload for node in nodes)
    source, feed = small_resnet()
    session = Session(STORED_ABI_1, threads=1, ops_library=library_path(), profile_in=tmp_path)
    got = session.run(feed)["y"]
    assert {call.node for call in session.kernel_calls()} >= {node.name for node in nodes}
    expected = run_model(source, feed, tmp_path, optimize=False)["y"]
    np.testing.assert_allclose(got, expected, atol=0.05)
