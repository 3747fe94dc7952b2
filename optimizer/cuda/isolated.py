"""A device in a process of its own.

A kernel's fault spoils its process's CUDA context, which ONNX Runtime shares, and nothing but the
end of that process stops a kernel that hangs. Neither may cost a job its result.
"""

import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Self

from fusewright.optimizer.cuda.device import Device, DeviceError
from fusewright.optimizer.cuda.layer import Call, Int8Layer
from fusewright.optimizer.cuda.trial import Trial, try_layer
from fusewright.optimizer.graph.declined import DeclinedError

_POLL_S = 0.1


class OutOfTimeError(Exception):
    pass


class IsolatedDevice:
    """It raises DeviceError for any fault, and OutOfTimeError if it is still waiting when late."""

    def __init__(self, is_late: Callable[[], bool]) -> None:
        self._is_late = is_late
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # A job's own is its progress.
                pass_fds=[theirs.fileno()],
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.wait()

    def open(self, opener: Callable[[], Device]) -> str:
        """Returns the device's description."""
        return str(self._ask(opener))

    def try_layer(self, layer: Int8Layer, calls: Sequence[Call]) -> Trial:
        trial: Trial = self._ask((layer, calls))
        return trial

    def _ask(self, request: object) -> Any:
        try:
            self._pipe.send(request)
            while not self._pipe.poll(_POLL_S):
                if self._is_late():
                    raise OutOfTimeError
            reply = self._pipe.recv()
        except (EOFError, OSError) as error:
            status = self._process.wait()
            raise DeviceError(f"its process ended with the status {status}") from error
        if isinstance(reply, Exception):
            raise reply
        return reply


def _serve(pipe: Connection) -> None:
    device: Device | None = None
    while True:
        try:
            request = pipe.recv()
        except EOFError:
            return
        try:
            if device is None:
                device = request()
                pipe.send(f"{device.name} (sm_{device.architecture})")
            else:
                pipe.send(try_layer(device, *request))
        except (DeclinedError, DeviceError) as error:
            pipe.send(error)
        except Exception as error:  # The job's process could not even unpickle CuPy's.
            pipe.send(DeviceError(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
