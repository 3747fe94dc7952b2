import json

import pytest

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.process.output import files_to_copy, refuse_overwriting, staged

POOLING = "1_Pooling/config.json"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run(out, *files, fixed=("model.onnx",), listed=()):
    report = {"schema_version": 1, "summary": {}, "gate": {}, "files": [*files, *listed]}
    report["parts"] = [] if fixed else [{}]
    with staged(out) as folder:
        write(folder, dict.fromkeys([*files, *fixed], "ours") | {"report.json": json.dumps(report)})


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")} - {"report.json"}


def test_a_run_takes_the_place_of_the_last_and_of_nothing_else(tmp_path):
    write(tmp_path, {"vocab.txt": "mine"})
    run(tmp_path, "config.json", POOLING)
    assert names_in(tmp_path) == {"vocab.txt", "model.onnx", "config.json", "1_Pooling", POOLING}

    run(tmp_path, "encoder.onnx", fixed=())
    assert names_in(tmp_path) == {"vocab.txt", "encoder.onnx"}

    write(tmp_path, {"model.onnx": "mine"})
    run(tmp_path, "decoder.onnx", fixed=())
    assert names_in(tmp_path) == {"vocab.txt", "model.onnx", "decoder.onnx"}


def test_a_path_in_an_earlier_report_removes_nothing(tmp_path):
    write(tmp_path, dict.fromkeys(["above", "out/inner/file", "out/.hidden"], "mine"))
    run(tmp_path / "out", listed=["../above", str(tmp_path / "above"), "inner/file", ".hidden", 7])
    before = names_in(tmp_path)
    run(tmp_path / "out")
    assert names_in(tmp_path) == before > {"above", "out/inner/file", "out/.hidden"}


@pytest.mark.parametrize(
    ("given", "name", "cause"),
    [
        ("encoder.onnx", "other.onnx", "is an input"),
        ("mine.onnx", "mine.onnx", "is an input"),
        ("elsewhere", "mine.onnx", "no earlier run left there"),
        ("elsewhere", "my encoder.onnx", "ASCII letters"),
    ],
)
def test_a_part_replaces_only_what_a_run_left(given, name, cause, tmp_path):
    run(tmp_path, "encoder.onnx", fixed=())
    write(tmp_path, {"mine.onnx": "mine"})
    refuse_overwriting(tmp_path, [tmp_path / "mine.onnx"], ["encoder.onnx", "decoder.onnx"])
    with pytest.raises(BadInputError, match=cause):
        refuse_overwriting(tmp_path, [tmp_path / given], [name])


def test_configuration_files_that_the_user_keeps_in_the_folder_stay_theirs(tmp_path):
    out, upload = tmp_path / "out", tmp_path / "upload"
    run(out, "config.json")
    write(out, {"vocab.txt": "same", "merges.txt": "beside the model"})
    write(upload, {"config.json": "new", "vocab.txt": "same", "tokens.txt": "new"})
    sources = {path.name: path for path in (*upload.iterdir(), out / "merges.txt")}
    assert files_to_copy(out, sources).keys() == {"config.json", "tokens.txt"}

    write(out, {"tokens.txt": "mine"})
    with pytest.raises(BadInputError, match=r"tokens\.txt, which no earlier run left"):
        files_to_copy(out, sources)
