import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.fusion.fuse import fuse
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.reporting.notes import on_the_fusion
from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import (
    BATCHNORM,
    assert_same_answers,
    feed_for,
    fuse_file,
    fuse_model,
    never_faster,
    source_at,
    statistics,
)


def block(**parsing):
    return parse_model(
        f"""g (float[N,2,4,4] x) => (float[N,3,4,4] y, float[N,3,4,4] auxiliary) {{
            c = Conv(x, w) n = BatchNormalization(c, {BATCHNORM}) y = Relu(n)
            auxiliary = Sigmoid(n) }}""",
        w=normal(3, 2, 1, 1),
        **statistics(3),
        **parsing,
    )


def fuse_proto(proto, folder):
    onnx.save(proto, folder / "original.onnx")
    outcome = fuse_file(folder / "original.onnx")
    assert outcome.left_out == {}
    assert_same_answers(outcome, folder)
    return outcome


def test_unsorted_unnamed_nodes_are_sorted_and_named(tmp_path):
    proto = ir.to_proto(block())
    proto.graph.node.reverse()
    for node in proto.graph.node:
        node.name = ""
    model = fuse_proto(proto, tmp_path).fused.model
    assert model.graph[0].op_type == "Conv"
    assert len({node.name for node in model.graph} - {"", None}) == 3


@pytest.mark.parametrize(("opset", "ir_version"), [(8, 3), (17, 8)])
def test_weights_listed_as_inputs_are_frozen(tmp_path, opset, ir_version):
    proto = ir.to_proto(block(opset=opset, ir_version=ir_version))
    for tensor in proto.graph.initializer:
        proto.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    outcome = fuse_proto(proto, tmp_path)
    assert [value.name for value in outcome.fused.lossless.graph.inputs] == ["x"]
    assert outcome.fired("batchnorm-into-conv")
    assert len(outcome.fused.fusions[0].fired) == 5


def test_a_sparse_weight_is_made_dense(tmp_path):
    proto = ir.to_proto(block())
    del proto.graph.initializer[0]
    values = onnx.numpy_helper.from_array(np.float32([2, -1]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([1, 4]))
    proto.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, indices, [3, 2, 1, 1])
    )
    assert fuse_proto(proto, tmp_path).fired("batchnorm-into-conv")


def test_an_auxiliary_head_is_dropped(tmp_path):
    outcome = fuse_model(block(), tmp_path, outputs=("y",))
    assert outcome.ops == "Conv Relu"
    notes = list(on_the_fusion(outcome.source, outcome.fused))
    assert notes == ["These outputs were dropped, as asked: auxiliary."]
    assert_same_answers(outcome, tmp_path)


def test_the_interface_and_the_metadata_survive_an_opset_change(tmp_path):
    model = block(opset=9)
    model.metadata_props["classes"] = "a,b,c"
    model.doc_string, model.producer_name, model.graph.doc_string = "About", "exporter", "Graph"
    model.graph.outputs[0].name = "résultat: 结果/0"
    model.graph.outputs[0].doc_string = "Scores"
    model.graph.inputs[0].shape = ir.Shape([-1, 2, 4, 4])
    before = ir.to_proto(model)
    after = onnx.load(fuse_model(model, tmp_path).fused.lossless_path)
    assert after.opset_import[0].version == 13
    for field in ("metadata_props", "doc_string", "producer_name"):
        assert getattr(after, field) == getattr(before, field)
    for field in ("input", "output", "doc_string", "name"):
        assert getattr(after.graph, field) == getattr(before.graph, field)


def test_the_users_model_is_not_touched(tmp_path):
    source = source_at(save_model(block(opset=9), tmp_path / "original.onnx"))
    before = ir.to_proto(source.model)
    assert fuse(source, [feed_for(source.model, 0, 2)], tmp_path, never_faster).changed
    assert ir.to_proto(source.model) == before


def test_external_weights_are_read_where_they_lie(tmp_path):
    ir.save(block(opset=9), tmp_path / "original.onnx", external_data="w", size_threshold_bytes=0)
    outcome = fuse_file(tmp_path / "original.onnx")
    assert outcome.ops == "Conv Relu Sigmoid"
    assert_same_answers(outcome, tmp_path)


@pytest.mark.parametrize(
    ("body", "opset", "unsorted"),
    [("k = {constant}", 11, False), ("k = local.Fixed()", 17, True)],
)
def test_external_tensors_in_attributes_are_found(tmp_path, body, opset, unsorted):
    constant = "Constant<value = float[2] {1, 2}>()"
    model = parse_model(
        f"""g (float[N,2] x) => (float[N,2] y) {{ {body.format(constant=constant)} y = Add(x, k) }}
        <domain: "local", opset_import: ["": {opset}]> Fixed() => (c) {{ c = {constant} }}""",
        opset=opset,
        domains={"local": 1},
    )
    proto = ir.to_proto(model)
    holder = (proto.functions[0] if unsorted else proto.graph).node[0]
    holder.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2]), "stored"))
    if unsorted:
        proto.graph.node.reverse()
    onnx.external_data_helper.convert_model_to_external_data(
        proto, location="w", size_threshold=0, convert_attribute=True
    )
    assert fuse_proto(proto, tmp_path).ops == "Add"
    assert (tmp_path / "w").stat().st_size == 8


def test_each_call_of_a_function_keeps_its_own_attribute(fused):
    outcome = fused(
        """g (float[N,4] x) => (float[N,4] y) {
            t = local.Act<slope=0.1>(x) y = local.Act<slope=0.5>(t) }
        <domain: "local", opset_import: ["": 17]>
        Act<slope>(a) => (b) { t = Neg(a) b = LeakyRelu<alpha: float = @slope>(t) }""",
        domains={"local": 1},
    )
    assert outcome.ops == "Neg LeakyRelu Neg LeakyRelu"
    assert list(outcome.fused.lossless.opset_imports) == [""]


def test_rules_fire_inside_a_loop_that_reads_outer_tensors(fused):
    outcome = fused(
        f"""g (float[N,4] x) => (float[N,4] y) {{
            outer = Identity(x)
            y = Loop<body = step (int64 i, bool go, float[N,4] h) => (bool on, float[N,4] next) {{
                on = Identity(go) p = Gemm(h, w) n = BatchNormalization(p, {BATCHNORM})
                next = Add(n, outer) }}>(turns, yes, x) }}""",
        w=normal(4, 4),
        turns=np.int64(3),
        yes=np.True_,
        **statistics(4),
    )
    assert outcome.ops == "Loop"
    assert outcome.fired("batchnorm-into-gemm")


def test_unknown_ops_pass_through_and_what_follows_them_fuses(fused):
    outcome = fused(
        f"""g (float[N,4] x) => (float[N,4] y) {{
            s = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) a = com.microsoft.Gelu(s)
            p = Gemm(a, w) y = BatchNormalization(p, {BATCHNORM}) }}""",
        domains={"ai.onnx.ml": 1, "com.microsoft": 1},
        w=normal(4, 4),
        **statistics(4),
    )
    assert outcome.ops == "Scaler Gelu Gemm"
    assert outcome.fused.model.graph[1].outputs[0].dtype == ir.DataType.FLOAT


def test_a_stale_declared_shape_misleads_no_rule(fused):
    outcome = fused(
        """g (float[N,4] x) => (int64[2] y) <float[2,4] t> { t = Relu(x) y = Shape(t) }"""
    )
    assert outcome.ops == "Relu Shape"
    assert outcome.fused.model.graph[0].outputs[0].shape == ir.Shape(["N", 4])
