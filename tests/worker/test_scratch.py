import pytest

from fusewright.worker.scratch import Scratch


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("resnet-18 (v2).onnx", "resnet-18 (v2).onnx"),
        ("modèle.tar.gz", "modèle.tar.gz"),
        ("../../up.onnx", "up.onnx"),
        ("C:\\models\\net.onnx", "net.onnx"),
        ("a\nb;$c.npz", "a_b__c.npz"),
        ("-rf.zip", "_rf.zip"),
        ("..", "_."),
        ("folder/", "model"),
        ("é" * 200 + ".tar.gz", "é" * 56 + ".tar.gz"),
    ],
)
def test_a_users_file_keeps_a_harmless_form_of_its_name(tmp_path, given, kept):
    assert Scratch(tmp_path).input_path("model", given) == tmp_path / "in/model" / kept


def test_users_read_no_scratch_path(tmp_path):
    scratch = Scratch(tmp_path)
    text = f"{scratch.input_path('model', 'a.onnx')}, {scratch.out}/b and {scratch.temp}/c/d"
    assert scratch.hide_paths(text) == "a.onnx, b and c/d"
