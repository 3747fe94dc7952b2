"""A pipeline that misbehaves on request: the job's `name` option says how.

Run as a script, it is a job's child process in every other respect.
"""

import json
import mmap
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from fusewright.optimizer.errors import InvalidModelError, OptimizerError
from fusewright.optimizer.process.child import main
from fusewright.optimizer.process.progress import Progress, Stage
from tests.optimizer.reports import make_report

ROOT = Path(__file__).parents[1]
FORGING_NAME = "y\nFORGED\rFORGED\x85FORGED\u2028FORGED\x1b[2K\x0bFORGED"
COMMAND = (
    sys.executable,
    "-c",
    f"import sys; sys.path.insert(0, {str(ROOT)!r}); import tests.stand_in as s; s.serve()",
)


def serve():
    sys.exit(main(lambda: optimize))


def optimize(
    model, out, *, calibration, evaluation, plan, options, on_progress, baseline, deadline_s=None
):
    print("printed by a library")
    on_progress(Progress(stage=Stage.FUSE, progress=0.25, message=f"Read {model}"))
    if misbehave := _WAYS.get(options.get("name")):
        misbehave(model)
    if options.get("name") == "wait":
        _wait_for(Path(options["version"]))
    out.mkdir()
    files = {"model": model, "calibration": calibration, "evaluation": evaluation, "plan": plan}
    seen = {
        "files": {role: [f.name, f.read_text()] for role, f in files.items() if f},
        "baseline": baseline and sorted(file.name for file in baseline.iterdir()),
        "options": options,
        "deadline_s": deadline_s,
        "environment": dict(os.environ),
    }
    (out / "model.onnx").write_text(json.dumps(seen))
    if options.get("name") != "forget the report":
        (out / "report.json").write_text(make_report().model_dump_json())


def _hang(_model):
    print(f"child {os.getpid()}")
    time.sleep(600)


def _wait_for(signal_file):
    print(f"child {os.getpid()}")
    while not signal_file.exists():
        time.sleep(0.02)


def _fill_the_disk(_model):
    with Path("filler").open("wb") as file:
        while True:
            file.write(bytes(1 << 20))


def _hang_with_helper(model):
    helper = subprocess.Popen(["sleep", "600"])
    print(f"helper {helper.pid}")
    _hang(model)


def _refuse(model):
    raise InvalidModelError(f"{model} is not an ONNX model.")


def _refuse_at_length(_model):
    raise InvalidModelError("The node is called " + "x" * (2 << 20))


def _give_up(_model):
    raise OptimizerError("No model passed its checks.")


def _abort_for_memory(_model):
    print("terminate called after throwing an instance of 'std::bad_alloc'")
    os.abort()


def _hold_memory(_model):
    held = b"x" * (600 << 20)
    time.sleep(len(held))


def _hold_memory_in_a_helper(_model):
    subprocess.run([sys.executable, "-c", "import time; x = b'x' * (600 << 20); time.sleep(600)"])


def _reserve_memory(_model):
    """As BLAS does for each core, and as the runtime maps a model's weights."""
    with Path("weights").open("w+b") as file, mmap.mmap(-1, 4 << 30, flags=mmap.MAP_PRIVATE):
        file.truncate(200 << 20)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as weights:
            weights[:: mmap.PAGESIZE]
            time.sleep(0.2)


def _forge_lines(_model):
    print(FORGING_NAME)
    raise KeyError(1) from ValueError(FORGING_NAME)


def _refuse_by_name(_model):
    raise InvalidModelError(f"The output '{FORGING_NAME}' is wrong.")


def _fail_to_allocate(_model):
    raise RuntimeError("[ONNXRuntimeError] Failed to allocate memory for requested buffer")


def _flood(_model):
    print("\n".join(f"line {number}\0" for number in range(5000)))


_WAYS = {
    "hang": _hang,
    "hang with a helper": _hang_with_helper,
    "refuse": _refuse,
    "refuse at length": _refuse_at_length,
    "give up": _give_up,
    "raise": lambda _: {}["missing"],
    "segfault": lambda _: signal.raise_signal(signal.SIGSEGV),
    "be killed": lambda _: signal.raise_signal(signal.SIGKILL),
    "exit": lambda _: os._exit(0),
    "allocate": lambda _: bytearray(1 << 60),
    "hold memory": _hold_memory,
    "hold memory in a helper": _hold_memory_in_a_helper,
    "reserve memory": _reserve_memory,
    "forge lines": _forge_lines,
    "refuse by name": _refuse_by_name,
    "fail to allocate": _fail_to_allocate,
    "abort for memory": _abort_for_memory,
    "flood": _flood,
    "fill the disk": _fill_the_disk,
}
