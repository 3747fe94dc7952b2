from pathlib import Path


def test_it_says_what_to_run_next_and_can_be_repeated(fusewright):
    first, again = fusewright("example", "my try"), fusewright("example", "my try")

    assert (first.exit_code, again.exit_code) == (0, 0)
    assert {path.name for path in Path("my try").iterdir()} == {"model.onnx", "samples.npz"}
    assert "optimize 'my try/model.onnx' --calibration 'my try/samples.npz'" in first.stdout


def test_a_users_file_is_replaced_only_by_force(fusewright):
    Path("samples.npz").write_text("mine")

    refused = fusewright("example", ".")

    assert refused.exit_code == 2
    assert "samples.npz exists and differs" in refused.stderr
    assert Path("samples.npz").read_text() == "mine"
    assert not Path("model.onnx").exists()
    assert fusewright("example", ".", "--force").exit_code == 0
    assert Path("samples.npz").read_bytes().startswith(b"PK")


def test_a_file_in_place_of_the_folder_is_bad_input(fusewright):
    Path("taken").touch()

    result = fusewright("example", "taken")

    assert result.exit_code == 2
    assert "Cannot write the example into taken" in result.stderr
