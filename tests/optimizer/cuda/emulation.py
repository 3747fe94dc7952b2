"""A device on the CPU. It runs the kernels' own source, with emulator/ptx.cuh for their PTX."""

import hashlib
import os
import shutil
import struct
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fusewright.optimizer.cuda.device import DeviceError
from fusewright.optimizer.cuda.programs import SOURCES

EMULATOR = Path(__file__).with_name("emulator")
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
FLAGS = ("-std=c++17", "-Wall", "-Wextra", "-Werror", "-ffp-contract=off", "-fno-strict-aliasing")
# The fibers switch stacks unannounced, and an overrun may skip a whole row.
ASAN_OPTIONS = "detect_leaks=0:detect_stack_use_after_return=0:redzone=2048:quarantine_size_mb=8"
ALLOCATE, WRITE, DOWNLOAD, FREE, LOAD, LAUNCH = range(6)


def cxx(*arguments, source=None):
    command = [os.environ.get("CXX", "g++"), *FLAGS, *map(str, arguments)]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"The emulator's compiler failed:\n{done.stderr}")


def side_by_side(work, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, items))


@dataclass(frozen=True)
class Build:
    """The emulator's program, and the kernels that were compiled for it so far."""

    folder: Path
    sanitizers: tuple[str, ...] = SANITIZERS

    @property
    def server(self):
        return self.folder / "emulator"

    def made(self):
        """It has no checks of its own, so only the kernels pay for the sanitizers."""
        objects = {path: self.folder / f"{path.stem}.o" for path in EMULATOR.glob("*.cc")}
        options = ("-O3", "-fcf-protection=none", "-c")
        side_by_side(lambda path: cxx(*options, path, "-o", objects[path]), objects)
        # Where Linux randomizes addresses widely, GCC 12's ASan can collide with a PIE.
        linking = (*self.sanitizers, "-no-pie", "-rdynamic", "-ldl")
        cxx(*objects.values(), *linking, "-o", self.server)
        return self

    def sources(self, edit=None):
        """A copy of csrc/ for the CPU. `edit` is a file, a text in it, and what replaces that."""
        folder = self.folder / f"sources-{digest(edit)}"
        if not folder.exists():
            shutil.copytree(SOURCES, folder)
            shutil.copy(EMULATOR / "ptx.cuh", folder)
            if edit:
                file, old, new = edit
                text = (folder / file).read_text()
                assert text.count(old) == 1, f"{file} must hold '{old}' once"
                (folder / file).write_text(text.replace(old, new))
        return folder

    def kernel(self, sources, program, architecture):
        path = sources / f"{digest((program, architecture))}.so"
        if not path.exists():
            includes = (f"-I{sources}", f"-I{EMULATOR}", f"-D__CUDA_ARCH__={architecture}0")
            library = ("-O1", "-shared", "-fPIC", "-nostdlib", *self.sanitizers)
            cxx(*includes, *library, "-xc++", "-", "-o", path, source=program)
        return path


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class Memory:
    def __init__(self, ptr, freed):
        self.ptr, self._freed = ptr, freed

    def __del__(self):
        self._freed.append(self.ptr)


class Emulator:
    """A kernel's fault ends its process, as it would end a GPU's context."""

    def __init__(self, build, architecture=90, edit=None):
        self.name, self.architecture = "emulator on the CPU", architecture
        self._build, self._sources = build, build.sources(edit)
        self._kernels, self._freed = {}, []
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [build.server],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"ASAN_OPTIONS": ASAN_OPTIONS},
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.communicate()
        self._log.close()

    def compile(self, programs):
        new = list(set(programs) - self._kernels.keys())
        paths = side_by_side(lambda x: self._build.kernel(self._sources, x, self.architecture), new)
        for program, path in zip(new, paths, strict=True):
            self._kernels[program] = self._ask(LOAD, data=bytes(path))

    def allocate(self, size):
        while self._freed:
            self._ask(FREE, self._freed.pop())
        return Memory(self._ask(ALLOCATE, size=size), self._freed)

    def write(self, address, array):
        assert array.flags.c_contiguous
        self._ask(WRITE, address, array.tobytes())

    def upload(self, array):
        buffer = self.allocate(array.nbytes)
        self.write(buffer.ptr, array)
        return buffer

    def download(self, buffer, into):
        self._ask(DOWNLOAD, buffer.ptr, size=into.nbytes)
        self._process.stdout.readinto(into.data.cast("B"))

    def run(self, launches):
        for each in launches:
            grid = (each.blocks, each.threads)
            self._ask(LAUNCH, self._kernels[each.program], each.arguments.tobytes(), grid=grid)

    def milliseconds(self, launches):
        """Of the emulation, which says nothing of a GPU."""
        started = time.perf_counter()
        self.run(launches)
        return (time.perf_counter() - started) * 1000

    def _ask(self, request, address=0, data=b"", size=0, grid=(0, 0)):
        self._process.stdin.write(struct.pack("5Q", request, address, size or len(data), *grid))
        self._process.stdin.write(data)
        self._process.stdin.flush()
        if reply := self._process.stdout.read(8):
            return struct.unpack("Q", reply)[0]
        self._process.wait()
        self._log.seek(0)
        raise DeviceError(self._log.read().strip("=\n"))
