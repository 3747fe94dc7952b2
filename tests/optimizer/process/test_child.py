"""The child's side of the protocol. tests/worker has the ways in which it can end."""

import os
import signal
import subprocess

from fusewright.optimizer.process.child import MESSAGE, ChildRequest, Failed, Progressed, Succeeded
from tests.stand_in import COMMAND


def run_child(folder, name=None, parent_pid=None):
    (folder / "net.onnx").write_text("a model")
    request = ChildRequest(
        model=folder / "net.onnx",
        out=folder / "out",
        options={"name": name},
        memory_mb=500,
        parent_pid=parent_pid or os.getpid(),
    )
    child = subprocess.run(COMMAND, input=request.model_dump_json(), capture_output=True, text=True)
    return child, [MESSAGE.validate_json(line) for line in child.stdout.splitlines()]


def test_standard_output_holds_only_messages(tmp_path):
    child, messages = run_child(tmp_path)
    progress = Progressed(stage="fuse", progress=0.25, message=f"Read {tmp_path / 'net.onnx'}")
    assert messages == [progress, Succeeded()]
    assert (child.returncode, child.stderr) == (0, "printed by a library\n")


def test_bad_input_keeps_its_code_and_gets_no_traceback(tmp_path):
    child, messages = run_child(tmp_path, "refuse")
    message = f"{tmp_path / 'net.onnx'} is not an ONNX model."
    assert messages[-1] == Failed(code="invalid_model", message=message)
    assert child.returncode == 1
    assert "Traceback" not in child.stderr


def test_a_child_whose_parent_is_already_gone_does_no_work(tmp_path):
    child, messages = run_child(tmp_path, parent_pid=-1)
    assert (child.returncode, messages) == (-signal.SIGKILL, [])
