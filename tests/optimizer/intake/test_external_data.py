import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.intake.model import load_model
from fusewright.optimizer.runtimes.session import Session
from tests.optimizer.intake.support import proto_of, tarred, zipped

WEIGHTS = np.arange(4, dtype=np.float32)
CONSTANT = "Constant<value = float[4] {0, 0, 0, 0}>()"
HEAD = "g (float[4] x) => (float[4] y)"
# A graph, and the way to the tensor in it that is made external.
PLACES = {
    "initializer": (
        f"{HEAD} <float[4] w = {{0, 0, 0, 0}}> {{ y = Add(x, w) }}",
        lambda model: model.graph.initializer[0],
    ),
    "attribute": (
        f"{HEAD} {{ w = {CONSTANT} y = Add(x, w) }}",
        lambda model: model.graph.node[0].attribute[0].t,
    ),
    "subgraph": (
        f"""{HEAD} <bool c = {{1}}> {{ y = If(c) <
            then_branch = t () => (float[4] a) <float[4] w = {{0, 0, 0, 0}}> {{ a = Add(x, w) }},
            else_branch = e () => (float[4] b) {{ b = Neg(x) }}> }}""",
        lambda model: model.graph.node[0].attribute[0].g.initializer[0],
    ),
    "function": (
        f"""{HEAD} {{ y = f.F(x) }}
        <domain: "f", opset_import: ["": 17]> F (a) => (b) {{ w = {CONSTANT} b = Add(a, w) }}""",
        lambda model: model.functions[0].node[0].attribute[0].t,
    ),
}


def model_with(place="initializer", **entries):
    graph, find = PLACES[place]
    proto = proto_of(graph, domains={"f": 1})
    tensor = find(proto)
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": "w.bin"} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    return proto.SerializeToString()


def assert_weights_are_found(source):
    assert Session(source.path).run({"x": np.zeros(4, np.float32)})["y"].tolist() == [0, 1, 2, 3]
    graphs = [*source.model.graphs(), *(f.graph for f in source.model.functions.values())]
    values = [value.const_value for graph in graphs for value in graph.initializers.values()]
    values += [a.value for graph in graphs for node in graph for a in node.attributes.values()]
    (tensor,) = (value for value in values if isinstance(value, ir.ExternalTensor))
    assert tensor.numpy().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("place", PLACES)
def test_weights_are_found_from_every_place(desk, place):
    files = {"m/model.onnx": model_with(place), "m/w.bin": WEIGHTS.tobytes()}
    source = desk.load(zipped(files), "m.zip")
    assert_weights_are_found(source)
    assert source.size_bytes == sum(map(len, files.values()))


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tar_with_weights_in_a_subfolder(desk, compression):
    model = model_with(location="data/w.bin", offset=8, length=16)
    files = {"model.onnx": model, "data/w.bin": bytes(8) + WEIGHTS.tobytes()}
    assert_weights_are_found(desk.load(tarred(files, compression), "upload"))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "/data/w.bin"])
def test_reference_outside_the_folder(desk, place, location):
    files = {"m/model.onnx": model_with(place, location=location), "w.bin": WEIGHTS.tobytes()}
    refusal = desk.refusal(desk.load, files, "m")
    assert refusal.startswith("invalid_model") and f"'{location}', which points outside" in refusal


@pytest.mark.parametrize("place", PLACES)
def test_missing_weights_are_named(desk, place):
    assert "'w.bin', which is missing" in desk.refusal(desk.load, model_with(place))


@pytest.mark.parametrize(
    ("entries", "weights", "words"),
    [
        ({}, bytes(10), "expected 16 bytes, found 10"),
        ({"offset": 4}, bytes(16), "expected 20 bytes, found 16"),
        ({}, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ({"offset": -4}, bytes(16), "broken external data"),
        ({"offset": "four"}, bytes(16), "broken external data"),
        ({"length": 8}, bytes(16), "broken external data"),
        ({"location": ""}, bytes(16), "broken external data"),
    ],
)
def test_unusable_weights(desk, entries, weights, words):
    assert words in desk.refusal(desk.load, {"m.onnx": model_with(**entries), "w.bin": weights})


def test_link_out_of_the_folder(desk):
    path = desk.write("model.onnx", model_with())
    path.with_name("w.bin").symlink_to(desk.write("elsewhere.bin", WEIGHTS.tobytes()))
    assert "points outside" in desk.refusal(load_model, path, desk.scratch, None)


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_download_cache_made_of_links(desk, link):
    store = desk.write("blobs", {"1f": model_with(), "2e": WEIGHTS.tobytes()})
    getattr(desk.folder / "model.onnx", link)(store / "1f")
    getattr(desk.folder / "w.bin", link)(store / "2e")
    assert_weights_are_found(load_model(desk.folder / "model.onnx", desk.scratch, None))
