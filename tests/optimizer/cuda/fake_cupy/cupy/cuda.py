"""FAKE_GPU_BUILD names the emulator's folder, and FAKE_GPU_FAULT what is to go wrong."""

import ctypes
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fusewright.optimizer.cuda.device import Launch
from tests.optimizer.cuda.emulation import Build, Emulator

LAUNCH_MS = 0.005
FAULT = os.environ.get("FAKE_GPU_FAULT")
EDIT = ("sources.cuh", "* 0x01010101u", "* 0u") if FAULT == "wrong padding" else None
emulator = Emulator(Build(Path(os.environ["FAKE_GPU_BUILD"]), sanitizers=()), edit=EDIT)


class CUDARuntimeError(RuntimeError):
    pass


def get_device_properties(device):
    if FAULT == "no driver":
        raise CUDARuntimeError("cudaErrorInsufficientDriver")
    return {"name": b"emulator on the CPU", "major": 7 if FAULT == "old" else 9, "minor": 0}


def get_supported_archs():
    if FAULT == "no NVRTC":
        raise RuntimeError('Failure finding "libnvrtc.so.13"')
    return (75, 80, 90)


def memcpy(to, source, size, kind):
    host = to if kind == "to host" else source
    array = np.frombuffer((ctypes.c_char * size).from_address(host), np.uint8)
    if kind == "to host":
        emulator.download(SimpleNamespace(ptr=source), array)
    else:
        emulator.write(to, array)


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceProperties=get_device_properties,
    memcpy=memcpy,
    memcpyHostToDevice="to device",
    memcpyDeviceToHost="to host",
)
nvrtc = SimpleNamespace(
    NVRTCError=RuntimeError,
    getSupportedArchs=get_supported_archs,
    createProgram=lambda program, name, headers, names: program,
    compileProgram=lambda program, options: None,
    getProgramLog=lambda program: "",
    getCUBIN=str.encode,
    getPTX=str.encode,
    destroyProgram=lambda program: None,
)
Memory = emulator.allocate


def get_elapsed_time(start, end):
    return end - start


class Module:
    def load(self, cubin):
        self._program = cubin.decode()
        emulator.compile([self._program])

    def get_function(self, name):
        def launch(grid, block, arguments, stream):
            stream.enqueue(Launch(self._program, *grid, *block, *arguments, buffers=()))

        return launch


class Stream:
    """Its events count launches. A graph only advances that clock."""

    def __init__(self):
        self._captured, self._launches = None, 0

    def enqueue(self, launch):
        if self._captured is None:
            emulator.run([launch])
        else:
            self._captured += 1

    def synchronize(self):
        if FAULT == "illegal address":
            raise CUDARuntimeError("cudaErrorIllegalAddress")
        if FAULT == "crash":
            os._exit(3)
        if FAULT == "hang":
            time.sleep(600)

    def begin_capture(self):
        self._captured = 0

    def end_capture(self):
        count, self._captured = self._captured, None

        def launch(stream):
            stream._launches += count

        return SimpleNamespace(launch=launch)

    def record(self):
        return self._launches * LAUNCH_MS
