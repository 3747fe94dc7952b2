import gzip
import pickle
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.model import load_model, model_warnings
from fusewright.optimizer.workload.model import InputSpec
from tests.optimizer.intake.support import ROWS, npz, passing, proto_of, tarred, zipped

MODEL = proto_of(
    "g (float[N, 4] x, float[4] w) => (float[N, 4] a, float[N, 4] b) {b = Neg(a) a = Add(x, w)}",
    w=np.ones(4),
).SerializeToString()


def test_model_is_described_and_left_as_it_came(desk):
    source = desk.load(MODEL, "net.bin")
    assert source.inputs == (InputSpec("x", np.dtype("float32"), ("N", 4)),)
    assert (source.file_name, source.size_bytes) == ("net.bin", len(MODEL))
    assert source.path.read_bytes() == MODEL
    assert [node.op_type for node in source.model.graph] == ["Neg", "Add"]


def test_a_layout_for_one_cpu_gets_a_warning(desk):
    assert model_warnings(desk.load(MODEL)) == []
    blocked = proto_of(
        "g (float[1,16,4,4] x) => (float[1,16,4,4] y) { y = com.microsoft.nchwc.ReorderInput(x) }",
        domains={"com.microsoft.nchwc": 1},
    )
    source = replace(desk.load(MODEL), model=ir.from_proto(blocked))
    (warning,) = model_warnings(source)
    assert "1 of its nodes have the NCHWc layout" in warning and "ORT_ENABLE_EXTENDED" in warning


def test_outputs_keep_the_models_order(desk):
    assert desk.load(MODEL, outputs=["b", "a"]).outputs == ("a", "b")
    assert desk.load(MODEL, outputs=["b"]).outputs == ("b",)
    refusal = desk.refusal(desk.load, MODEL, outputs=["c"])
    assert refusal.startswith("invalid_options") and "'c'" in refusal and "'a', 'b'" in refusal


def test_every_spelling_of_an_unknown_dimension(desk):
    proto = proto_of(passing("float[1, 2, ?, C] x", "float[] any", "int64 scalar"))
    for value in (proto.graph.input[0], proto.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = -1
        value.type.tensor_type.shape.dim[1].dim_param = "?"
    shapes = [spec.shape for spec in desk.load(proto.SerializeToString()).inputs]
    assert shapes == [(None, None, None, "C"), None, ()]


@pytest.mark.parametrize(
    "content",
    [
        zipped({"export/m.onnx": MODEL, "__MACOSX/export/._m.onnx": b"\0\5", "README": "hello"}),
        zipped({"m.onnx": MODEL, "other/quantized.onnx": b"not this one"}),
        tarred({"./graph": MODEL, "./notes.txt": "hello"}, "xz"),
        gzip.compress(MODEL),
        {"m.onnx": MODEL, "notes.txt": "hello"},
    ],
    ids=["zip", "nested", "tar without suffix", "gzip", "folder"],
)
def test_model_is_found_in_any_container(desk, content):
    assert desk.load(content, "upload").path.read_bytes() == MODEL


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (MODEL[:40], "truncated or damaged (expected at least"),
        (MODEL[:2], "not an ONNX model"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "git lfs pull"),
        (zipped({"archive/data.pkl": b"\x80\x02", "archive/data/0": b"0"}), "PyTorch checkpoint"),
        (pickle.dumps({"weight": 1}, protocol=2), "PyTorch checkpoint"),
        (b'\x10\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
        (b"\x89HDF\r\n\x1a\n\0", "Keras"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("<!DOCTYPE html><html>", "web page"),
        (b"7z\xbc\xaf\x27\x1c\0", "Pack it as zip or tar"),
        (npz(x=np.ones(3)), "swapped"),
        (bytes(range(256)), "not an ONNX model"),
        (zipped({"a.onnx": MODEL, "b.onnx": MODEL}), "holds 2 models: 'a.onnx', 'b.onnx'"),
        (zipped({"a.txt": "a", "b.txt": "b"}), "holds no ONNX model"),
        (zipped({"inner.zip": zipped({"a.onnx": MODEL})}), "archive inside an archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(desk, content, words):
    refusal = desk.refusal(desk.load, content, "mine.onnx")
    assert refusal.startswith("invalid_model") and "'mine.onnx'" in refusal and words in refusal


def test_zipmap_classifier_loads(desk):
    graph = """g (float[N, 2] x) => (seq(map(int64, float)) p) {
        p = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(x) }"""
    source = desk.source(graph, domains={"ai.onnx.ml": 1})
    assert desk.read(source, "s.csv", "a,b,label\n1,2,7\n").samples[0].labels.tolist() == [7]


def test_missing_file(desk):
    refusal = desk.refusal(load_model, desk.folder / "gone.onnx", desk.scratch, None)
    assert "'gone.onnx' does not exist" in refusal


@pytest.mark.parametrize(
    ("graph", "settings", "words"),
    [
        (ROWS.replace("Relu", "acme.Warp"), {"domains": {"acme": 1}}, "Warp"),
        (ROWS.replace("Relu", "Frobnicate"), {}, "Frobnicate"),
        (ROWS.replace("float", "double").replace("Relu", "LRN<size = 3>"), {}, "LRN"),
        (ROWS, {"opset": 99}, "older opset"),
        (ROWS, {"ir_version": 30}, "IR version"),
        (passing("seq(float[2]) x"), {}, "input 'x'"),
    ],
)
def test_what_the_runtime_lacks_is_unsupported(desk, graph, settings, words):
    refusal = desk.refusal(desk.source, graph, **settings)
    assert refusal.startswith("unsupported_model") and words in refusal
    assert ".cc:" not in refusal and "onnxruntime::" not in refusal


def test_broken_graph_is_invalid(desk):
    refusal = desk.refusal(desk.source, ROWS.replace("Relu(x)", "Relu(ghost)"))
    assert refusal.startswith("invalid_model") and "ghost" in refusal


def test_node_limit_applies_before_parsing(desk, monkeypatch):
    monkeypatch.setattr(limits, "NODES", limits.Limit(2, "nodes", ""))
    assert desk.load(MODEL).outputs
    monkeypatch.setattr(limits, "NODES", limits.Limit(1, "nodes", ""))
    monkeypatch.setattr(onnx, "ModelProto", None)
    assert desk.refusal(desk.load, MODEL).startswith("limit_exceeded")


def _nested_ifs(depth):
    body = "y0 = Identity(x)"
    for n in range(depth):
        body = (
            f"y{n + 1} = If(c) <then_branch = t () => (float y{n}) {{ {body} }}, "
            f"else_branch = e () => (float z{n}) {{ z{n} = Neg(x) }}>"
        )
    return f"g (bool c, float x) => (float y{depth}) {{ {body} }}"


def test_nesting_limit(desk, monkeypatch):
    monkeypatch.setattr(limits, "NESTING", limits.Limit(3, "levels of nesting", ""))
    assert desk.source(_nested_ifs(3)).outputs == ("y3",)
    assert "limit of 3 levels" in desk.refusal(desk.source, _nested_ifs(4))


def _with_functions(bodies):
    header = '<domain: "f", opset_import: ["": 17, "f": 1]>'
    functions = "".join(f"{header} F{n} (a) => (b) {{ {body} }}" for n, body in enumerate(bodies))
    return ROWS.replace("Relu", "f.F0") + functions


def test_functions_count_as_expanded(desk):
    doubling = [f"t = f.F{n + 1}(a) b = f.F{n + 1}(t)" for n in range(25)] + ["b = Relu(a)"]
    refusal = desk.refusal(desk.source, _with_functions(doubling), domains={"f": 1})
    assert refusal.startswith("limit_exceeded") and "33,554,432 nodes" in refusal


def test_recursive_function(desk):
    graph = _with_functions(["b = f.F1(a)", "b = f.F0(a)"])
    assert "calls itself" in desk.refusal(desk.source, graph, domains={"f": 1})


def test_missing_locale_is_named(desk):
    graph = 'g (string[N] x) => (string[M] y) {y = StringNormalizer<locale="xx_XX", %s>(x)}'
    model = proto_of(graph % 'case_change_action="LOWER"').SerializeToString()
    refusal = desk.refusal(desk.load, model)
    assert refusal.startswith("unsupported_model") and "locale 'xx_XX'" in refusal


@pytest.mark.parametrize(
    "word", [b"network", b"unread", b"batch", b"inner", b"exporter", b"classes", b"remark"]
)
def test_text_that_is_not_utf8_is_refused_wherever_it_stands(desk, word):
    proto = proto_of("""network (float[batch] x, float unread) => (float[batch] y) {
        inner = Neg(x) y = Relu(inner) }""")
    proto.producer_name, proto.graph.node[0].doc_string = "exporter", "remark"
    proto.metadata_props.add(key="about", value="classes")
    latin = b"\xe9" + word[1:]
    refusal = desk.refusal(desk.load, proto.SerializeToString().replace(word, latin))
    assert refusal.startswith("invalid_model") and f"{latin!r}, which is not UTF-8" in refusal
