"""Real `fusewright` processes."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import httpx

from testbed.waiting import eventually

FUSEWRIGHT = (sys.executable, "-m", "fusewright.cli")


class Command:
    """A running `fusewright`, with its output in a file."""

    def __init__(
        self,
        folder: Path,
        *arguments: str,
        program: Sequence[str | Path] = FUSEWRIGHT,
        **variables: str,
    ) -> None:
        # Whatever the developer's environment names, it stays in its own folder and on its servers.
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("FUSEWRIGHT_", "AWS_"))
        }
        self._log = folder / f"output-{len(list(folder.glob('output-*')))}.txt"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*program, *arguments],
                cwd=folder,
                env=inherited | variables,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.process.send_signal(signal.SIGCONT)
            self.stop()
        finally:
            self.process.kill()

    @property
    def output(self) -> str:
        return self._log.read_text()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop(self, signal_number: signal.Signals = signal.SIGTERM) -> int:
        """Signal its process group, as a terminal does. Returns the exit status."""
        if self.is_running:
            os.killpg(self.process.pid, signal_number)
        return self.process.wait(60)

    def announced(self, pattern: str) -> str:
        """Wait until its output matches."""

        def look() -> re.Match[str] | None:
            if not self.is_running:
                raise RuntimeError(f"It ended:\n{self.output}")
            return re.search(pattern, self.output)

        return eventually(look)[0]


class Service(Command):
    """`fusewright serve`, and a client for it."""

    def __init__(
        self,
        folder: Path,
        *arguments: str,
        program: Sequence[str | Path] = FUSEWRIGHT,
        **variables: str,
    ) -> None:
        super().__init__(folder, "serve", "--port", "0", *arguments, program=program, **variables)
        self.api = httpx.Client(timeout=300, trust_env=False)

    def __enter__(self) -> Self:
        try:
            self.api.base_url = httpx.URL(self.announced(r"(?<=is at )http://[\d.:]+"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.api.close()
        super().__exit__()


class Cluster(ExitStack):
    """API processes and workers that share one deployment."""

    def __init__(self, folder: Path, apis: int = 2, workers: int = 2, **variables: str) -> None:
        super().__init__()
        self.folder = folder
        self.variables: dict[str, Any] = variables
        self.services: list[Service] = []
        self.workers: list[Command] = []
        self._sizes = apis, workers

    def __enter__(self) -> Self:
        try:
            self.heal()
        except BaseException:
            self.close()
            raise
        return self

    def heal(self) -> None:
        """Start what is missing, all at once, and wait until it is up."""
        self.services = [each for each in self.services if each.is_running]
        self.workers = [each for each in self.workers if each.is_running]
        while len(self.services) < self._sizes[0]:
            self.services.append(Service(self.folder, "--workers", "0", **self.variables))
            self.push(self.services[-1])
        while len(self.workers) < self._sizes[1]:
            self.add_worker()
        for service in self.services:
            service.__enter__()
        for worker in self.workers:
            worker.announced("Worker ready")

    def add_worker(self, **variables: Any) -> Command:
        worker = Command(self.folder, "worker", **self.variables, **variables)
        self.workers.append(self.enter_context(worker))
        return worker


def is_alive(pid: int) -> bool:
    """A zombie is not: whether it is reaped depends on the machine's init."""
    try:
        return _status(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def parent_of(pid: int) -> int:
    return int(_status(pid)[1])


def _status(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
