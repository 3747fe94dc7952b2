"""Real `fusewright` processes for tests."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx

from tests.backends import eventually

FUSEWRIGHT = (sys.executable, "-m", "cli")


class Command:
    """A running `fusewright`, with its output in a file."""

    def __init__(self, folder, *arguments, program=FUSEWRIGHT, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("FUSEWRIGHT_")}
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

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.process.kill()
            print(self.output)

    @property
    def output(self):
        return self._log.read_text()

    def stop(self, signal_number=signal.SIGTERM):
        """Signal its process group, as a terminal does. Returns the exit status."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal_number)
        return self.process.wait(60)


class Service(Command):
    def __init__(self, folder, *arguments, **options):
        super().__init__(folder, "serve", "--port", "0", *arguments, **options)
        self.api = httpx.Client(timeout=300, trust_env=False)

    def __enter__(self):
        try:
            self.api.base_url = eventually(self._address)[0]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.api.close()
        super().__exit__()

    def _address(self):
        assert self.process.poll() is None
        return re.search(r"http://[\d.:]+", self.output)


def is_alive(pid):
    """A zombie is not: whether it is reaped depends on the machine's init."""
    try:
        return _status(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def parent_of(pid):
    return int(_status(pid)[1])


def _status(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
