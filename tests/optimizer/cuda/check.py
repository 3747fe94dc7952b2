"""The parts of `.ci/check-cuda`. Each returns what it did, for the last line, or raises."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import cuda_layers
from fusewright.optimizer.cuda.compiler import check_compiler, compile_program
from fusewright.optimizer.cuda.device import DeviceError
from fusewright.optimizer.cuda.gpu import Gpu
from fusewright.optimizer.cuda.launches import PlacedCall
from fusewright.optimizer.cuda.trial import try_layer
from tests.optimizer.cuda.cases import FAMILIES, MAIN_FAMILIES, cases_of
from tests.optimizer.cuda.emulation import Build, Emulator, side_by_side
from tests.optimizer.cuda.mutants import MUTANTS, symptom_of
from tests.optimizer.cuda.reference import call_of

ON_THE_CPU, ON_A_GPU = ("compile", "emulate", "mutate"), ("run", "benchmark", "sanitize")
COMPILED = {
    75: MAIN_FAMILIES,
    80: MAIN_FAMILIES,
    86: MAIN_FAMILIES,
    89: MAIN_FAMILIES,
    90: FAMILIES,
}
EMULATED = {75: MAIN_FAMILIES, 90: FAMILIES}
BATCH = 32
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
# A lease on a GPU may be 10 minutes in all.
SANITIZER_S = 180
TIMED_OUT = 124


class NotRunError(Exception):
    """This machine lacks what the part needs."""


def nowhere(architecture):
    """Enough of a device to plan launches."""
    return SimpleNamespace(architecture=architecture, upload=lambda _: SimpleNamespace(ptr=0))


def programs_of(cases, architecture):
    programs = set()
    for case in cases:
        placed = PlacedCall(nowhere(architecture), case.layer, case.call.levels, case.call.operand)
        for tile in placed.tiles:
            ways = (placed.fused(tile), placed.unfused(placed.sums(tile)))
            programs |= {launch.program for way in ways for launch in way.launches}
    return sorted(programs)


def run_cases(device, cases):
    device.compile(programs_of(cases, device.architecture))
    for case in cases:
        try:
            problem = try_layer(device, case.layer, [case.call], timed=False).problem
        except DeviceError as error:
            problem = str(error)
        assert not problem, f"On sm_{device.architecture}, with {case}: {problem}"
    return len(cases)


def compiler_complaint(program, architecture):
    compiled = compile_program(program, architecture)
    # The emulator cannot see what NVRTC makes of floats. ptxas may fuse any that name no rounding.
    inexact = re.search(r"\bfma\.|\.ftz|\.approx|\bdiv\.full|\b(add|sub|mul)\.f32", compiled.ptx)
    complaint = f"'{inexact[0]}' would change the last bits" if inexact else compiled.warnings
    return complaint and f"For sm_{architecture}:\n{program}{complaint}\n"


class Check:
    def __init__(self, scratch, gpu):
        self._scratch, self._gpu = scratch, gpu

    @cached_property
    def _build(self):
        try:
            return Build(self._scratch).made()
        except (OSError, RuntimeError) as error:
            if not self._gpu:
                raise
            print(error)
            raise NotRunError("it needs g++ with ASan") from error

    def compile(self):
        check_compiler(max(COMPILED))
        jobs = [(x, sm) for sm, some in COMPILED.items() for x in programs_of(cases_of(some), sm)]
        complaints = "".join(side_by_side(lambda job: compiler_complaint(*job), jobs))
        assert not complaints, complaints
        return f"compiled {len(jobs)} kernels for sm_{', '.join(map(str, COMPILED))}"

    def emulate(self):
        counts = []
        for architecture, families in EMULATED.items():
            with Emulator(self._build, architecture) as device:
                counts.append(f"{run_cases(device, cases_of(families))} as sm_{architecture}")
        return f"emulated layers under ASan ({', '.join(counts)})"

    def mutate(self):
        build = self._build
        for mutant in MUTANTS.values():
            assert not (symptom := symptom_of(build, mutant, planted=False)), symptom
        symptoms = side_by_side(partial(symptom_of, build), MUTANTS.values())
        for (name, mutant), symptom in zip(MUTANTS.items(), symptoms, strict=True):
            assert mutant.symptom in symptom, f"With {name}, the emulation shows '{symptom}'"
        return f"caught {len(MUTANTS)} planted faults"

    def run(self):
        return f"ran {run_cases(self._gpu, cases_of())} layers on the GPU"

    def sanitize(self):
        if not (sanitizer := shutil.which("compute-sanitizer")):
            raise NotRunError("compute-sanitizer is not on the PATH")

        def run_under(tool):
            # It ends the sanitizer's child too, which subprocess's own timeout would leave running.
            limit = ["timeout", "--kill-after=5", str(SANITIZER_S)]
            again = [sys.executable, "-P", sys.argv[0], "run"]
            options = ["--tool", tool, "--error-exitcode", "1"]
            # Looking for what a driver offers makes harmless calls that fail.
            options += ["--report-api-errors", "no"] if tool == "memcheck" else []
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            return subprocess.run([*limit, sanitizer, *options, *again], **output)

        runs = dict(zip(SANITIZER_TOOLS, side_by_side(run_under, SANITIZER_TOOLS), strict=True))
        if any("Device not supported" in done.stdout for done in runs.values()):
            raise NotRunError("compute-sanitizer does not support this device")
        failures = [
            f"{tool} {'ran out of time' if done.returncode == TIMED_OUT else 'failed'}:\n"
            + done.stdout[:4000]
            for tool, done in runs.items()
            if done.returncode
        ]
        assert not failures, "\n".join(failures)
        return f"passed compute-sanitizer's {', '.join(SANITIZER_TOOLS)}"

    def benchmark(self):
        reference, rival = partial(call_of, sums_type=np.float64), cudnn_if_present()
        print(f"ResNet-50 at batch {BATCH}:\n\n{cuda_layers.HEADINGS}")
        rows = []
        for conv in cuda_layers.resnet50():
            rows.append(cuda_layers.measure(self._gpu, conv, BATCH, reference, rival))
            print(rows[-1], flush=True)
        gains = cuda_layers.gains(rows)
        figures = ", ".join(f"{name} {x:.2f}x (target {aim}x)" for name, (x, aim) in gains.items())
        assert all(gain >= aim for gain, aim in gains.values()), f"Missed a target: {figures}"
        return f"timed {figures}" + ("" if rival else ", but not cuDNN, for lack of PyTorch")


def cudnn_if_present():
    if not find_spec("torch"):
        return None
    import torch

    return cuda_layers.cudnn_milliseconds if torch.cuda.is_available() else None


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="check-cuda")
    parser.add_argument("parts", nargs="*", help=", ".join(ON_THE_CPU + ON_A_GPU))
    parts = parser.parse_args(arguments).parts
    if unknown := set(parts) - {*ON_THE_CPU, *ON_A_GPU}:
        parser.error(f"no part '{unknown.pop()}': choose from {', '.join(ON_THE_CPU + ON_A_GPU)}")
    try:
        gpu = Gpu()
        where = f"On a GPU: {gpu.name}, sm_{gpu.architecture}"
    except DeviceError as error:
        gpu, where = None, f"Not on a GPU: {error}"
        if set(parts) & set(ON_A_GPU):
            parser.error(f"that needs a GPU, but {error}")

    # A part that fails stops no other, since the next chance on a GPU may be far off.
    outcomes, has_failed = [], False
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch), gpu)
        for part in parts or (ON_A_GPU if gpu else ()) + ON_THE_CPU:
            print(f"== {part}", flush=True)
            started = time.monotonic()
            try:
                outcomes.append(getattr(check, part)())
            except NotRunError as reason:
                outcomes.append(f"did not {part}: {reason}")
            except Exception:
                traceback.print_exc(file=sys.stdout)
                outcomes.append(f"{part} FAILED")
                has_failed = True
            print(f"{outcomes[-1]} ({time.monotonic() - started:.0f} s)", flush=True)
    print(f"check-cuda {'FAILED' if has_failed else 'passed'}: {'; '.join(outcomes)}. {where}.")
    return int(has_failed)
