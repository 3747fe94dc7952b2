"""An NVIDIA GPU, through CuPy. Written from CuPy's source: it has not been run on a GPU."""

import statistics
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from numpy.typing import NDArray

from fusewright.optimizer.cuda.compiler import check_compiler, compile_program
from fusewright.optimizer.cuda.device import Buffer, DeviceError, Launch
from fusewright.optimizer.cuda.programs import OLDEST_ARCHITECTURE

NO_CUPY = "CuPy is not installed; Fusewright's extra 'cuda' brings it"

# A layer takes less time than Python needs to launch it, so a graph holds that many calls.
CALLS_IN_GRAPH = 20
_WARM_UP_REPLAYS, _TIMED_REPLAYS = 3, 9


class Gpu:
    """The first that CUDA_VISIBLE_DEVICES leaves. Once it is open, CuPy raises its own errors."""

    def __init__(self) -> None:
        try:
            from cupy import cuda
        except ImportError as error:
            reason = NO_CUPY if error.name == "cupy" else f"CuPy does not load: {error}"
            raise DeviceError(reason) from error
        try:
            properties = cuda.runtime.getDeviceProperties(0)
        except cuda.runtime.CUDARuntimeError as error:
            raise DeviceError(f"CuPy finds no GPU that it can use ({error})") from error
        self.name: str = properties["name"].decode()
        self.architecture: int = properties["major"] * 10 + properties["minor"]
        if self.architecture < OLDEST_ARCHITECTURE:
            raise DeviceError(
                f"the {self.name} is sm_{self.architecture}, and the kernel needs the INT8 tensor "
                f"cores of sm_{OLDEST_ARCHITECTURE} or later"
            )
        check_compiler(self.architecture)
        self._cuda = cuda
        # A blocking stream, so its kernels and the copies below wait for each other.
        self._stream = cuda.Stream()
        self._kernels: dict[str, Any] = {}

    def compile(self, programs: Collection[str]) -> None:
        new = list(set(programs) - self._kernels.keys())
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(partial(compile_program, architecture=self.architecture), new))
        for program, compiled in zip(new, results, strict=True):
            module = self._cuda.Module()
            module.load(compiled.cubin)
            self._kernels[program] = module.get_function("Kernel")

    def upload(self, array: NDArray[Any]) -> Buffer:
        # Not from CuPy's pool, within which compute-sanitizer would see no overrun.
        buffer: Buffer = self._cuda.Memory(array.nbytes)
        runtime = self._cuda.runtime
        runtime.memcpy(buffer.ptr, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice)
        return buffer

    def download(self, buffer: Buffer, into: NDArray[Any]) -> None:
        runtime = self._cuda.runtime
        runtime.memcpy(into.ctypes.data, buffer.ptr, into.nbytes, runtime.memcpyDeviceToHost)

    def run(self, launches: Sequence[Launch]) -> None:
        self._enqueue(launches)
        self._stream.synchronize()

    def milliseconds(self, launches: Sequence[Launch]) -> float:
        """The median. Data that fits in L2 stays there, as the previous layer would leave it."""
        self._stream.begin_capture()
        self._enqueue([*launches] * CALLS_IN_GRAPH)
        graph = self._stream.end_capture()
        events = []
        for _ in range(_WARM_UP_REPLAYS + _TIMED_REPLAYS):
            graph.launch(self._stream)
            events.append(self._stream.record())
        self._stream.synchronize()
        times: list[float] = [*map(self._cuda.get_elapsed_time, events, events[1:])]
        return statistics.median(times[-_TIMED_REPLAYS:]) / CALLS_IN_GRAPH

    def _enqueue(self, launches: Sequence[Launch]) -> None:
        for each in launches:
            # An array of one struct is passed by value.
            kernel = self._kernels[each.program]
            kernel((each.blocks,), (each.threads,), (each.arguments,), stream=self._stream)
