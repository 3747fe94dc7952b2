import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.graph.drafts import passing_draft, reloaded, save_draft, shelved
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal

WEIGHTS, FEED = normal(256, 256), {"x": normal(1, 256, seed=1)}


def product():
    model = ir.from_onnx_text("""
        <ir_version: 8, opset_import: ["": 17]>
        product (float[1, 256] x) => (float[1, 256] y) { y = MatMul(x, x) }
    """)
    model.graph[0].replace_input_with(1, Editor(model).constant(WEIGHTS, "w"))
    return model


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_drafts_share_the_shelved_weights_even_from_an_inner_folder(tmp_path):
    model = shelved(product(), tmp_path)
    paths = [save_draft(model, folder) for folder in (tmp_path, tmp_path, tmp_path / "inner")]
    assert WEIGHTS.nbytes < bytes_in(tmp_path) < 1.1 * WEIGHTS.nbytes
    for path in paths:
        np.testing.assert_allclose(Session(path).run(FEED)["y"], FEED["x"] @ WEIGHTS, atol=1e-4)


def test_a_passing_draft_leaves_nothing_and_its_session_lives_on(tmp_path):
    with passing_draft(product(), tmp_path) as path:
        session = Session(path, optimize=False)
    assert not list(tmp_path.iterdir())
    np.testing.assert_allclose(session.run(FEED)["y"], FEED["x"] @ WEIGHTS, atol=1e-4)


def test_shelving_changes_no_byte_of_the_saved_model(tmp_path):
    model, whole = product(), tmp_path / "whole.onnx"
    model.doc_string, model.graph.doc_string, model.metadata_props["by"] = "a", "b", "c"
    model.graph.initializers["w"].const_value.doc_string = "d"
    Editor(model).constant(np.arange(3), "small")
    Editor(model).constant(np.ones(1 << 18, ir.DataType.INT4.numpy()), "packed")
    ir.save(model, whole)
    again = save_model(reloaded(ir.load(whole), tmp_path / "scratch"), tmp_path / "again.onnx")
    assert again.read_bytes() == whole.read_bytes()


def test_weights_within_branches_are_spliced_to_the_same_bytes(tmp_path):
    model = ir.from_onnx_text("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[1, 256] x, bool flag) => (float[1, 256] y) {
            y = If(flag) <then_branch = t () => (float[1, 256] a) { a = MatMul(x, x) },
                          else_branch = e () => (float[1, 256] b) { b = MatMul(x, x) }>
        }""")
    for sign, branch in zip((1, -1), [*model.graphs()][1:], strict=True):
        branch.register_initializer(ir.val(f"w{sign}", const_value=ir.tensor(sign * WEIGHTS)))
        branch[0].replace_input_with(1, branch.initializers[f"w{sign}"])
    ir.save(model, whole := tmp_path / "whole.onnx")
    on_disk = shelved(model, tmp_path / "scratch")
    weights = [v.const_value for graph in on_disk.graphs() for v in graph.initializers.values()]
    assert [type(each) for each in weights] == [ir.ExternalTensor] * 2
    assert save_model(on_disk, tmp_path / "again.onnx").read_bytes() == whole.read_bytes()


def test_nothing_is_written_beside_the_users_external_data(tmp_path):
    (upload := tmp_path / "upload").mkdir()
    ir.save(product(), upload / "model.onnx", external_data="weights.shelf")
    before = sorted(upload.iterdir())
    path = save_draft(ir.load(upload / "model.onnx"), tmp_path / "scratch")
    assert path.parent == tmp_path / "scratch" and sorted(upload.iterdir()) == before


def test_a_large_model_that_is_unsorted_is_left_for_fusion_to_sort(tmp_path):
    model = product()
    model.graph[0].prepend(last := ir.node("Relu", model.graph.outputs[:]))
    model.graph.outputs[0] = last.outputs[0]
    assert reloaded(model, tmp_path) is model


@pytest.mark.parametrize("is_whole", [False, True])
def test_an_external_tensor_in_an_attribute_is_saved_with_the_model(tmp_path, is_whole):
    model = product()
    constant = ir.node("Constant", [], {"value": ir.tensor(WEIGHTS[0], name="bias")})
    add = ir.node("Add", [model.graph.outputs[0], constant.outputs[0]])
    model.graph.extend([constant, add])
    model.graph.outputs[0] = add.outputs[0]
    add.outputs[0].name, add.outputs[0].dtype = "z", ir.DataType.FLOAT
    upload, scratch = tmp_path / "model.onnx", tmp_path / "scratch"
    onnx.save(ir.to_proto(model), upload, save_as_external_data=True, convert_attribute=True)
    model = reloaded(ir.load(upload), scratch)
    path = save_model(model, scratch / "whole.onnx") if is_whole else save_draft(model, scratch)
    wanted = FEED["x"] @ WEIGHTS + WEIGHTS[0]
    np.testing.assert_allclose(Session(path).run(FEED)["z"], wanted, atol=1e-4)
