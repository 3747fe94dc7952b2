import numpy as np
import onnx
import pytest

from tests.optimizer.intake.support import passing, stacked, tarred

GRAPH = passing("float[1] x", "string[1] word")


def tensor(values, name=None):
    return onnx.numpy_helper.from_array(np.array(values), name).SerializeToString()


@pytest.mark.parametrize("is_named", [True, False])
def test_tensors_go_by_name_or_else_by_number(desk, is_named):
    files = {}
    for n in (0, 2, 10):
        inputs = [tensor([n], "x" * is_named), tensor([f"é{n}"], "word" * is_named)]
        for number, content in enumerate(inputs[::-1] if is_named else inputs):
            files[f"net/test_data_set_{n}/input_{number}.pb"] = content
        files[f"net/test_data_set_{n}/output_0.pb"] = tensor([0.0])
    found = desk.read(GRAPH, "net.tar.gz", tarred(files, "gz"))
    assert stacked(found).tolist() == [0, 2, 10]
    assert stacked(found, "word").tolist() == ["é0", "é2", "é10"]
    assert not found.warnings


def test_missing_input(desk):
    refusal = desk.refusal(desk.read, GRAPH, "data", {"test_data_set_0/input_0.pb": tensor([1])})
    assert "expected 2" in refusal and "found 1" in refusal


def test_external_data_is_never_followed(desk):
    proto = onnx.TensorProto(dims=[1], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    proto.external_data.add(key="location", value="w.bin")
    files = {"input_0.pb": proto.SerializeToString(), "w.bin": bytes(4)}
    assert "external data" in desk.refusal(desk.read, passing("float[1] x"), "data", files)
