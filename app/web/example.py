"""The files of "Try an example". Making them takes NumPy and onnx, so a subprocess does it."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog

from fusewright.app.problems import NotReadyError
from fusewright.store import uploads
from fusewright.store.backends import Backends
from fusewright.store.errors import NotFoundError
from fusewright.store.tables import UPLOAD_ROLES

_FILES = {"model": "model.onnx", "calibration": "samples.npz"}
_TIMEOUT_S = 300

log = structlog.get_logger()


class Example:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids: dict[str, str] = {}

    def stored(self, backends: Backends) -> dict[str, str]:
        """The ids of its uploads by role. They are made again only if one was deleted."""
        with self._lock:
            if not self._is_stored(backends):
                with TemporaryDirectory(prefix="fusewright-") as folder:
                    _write(Path(folder))
                    self._ids = {role: _store(backends, role, Path(folder)) for role in _FILES}
            return self._ids

    def _is_stored(self, backends: Backends) -> bool:
        with suppress(NotFoundError), backends.database.transaction() as session:
            return bool([uploads.get(session, UPLOAD_ROLES[r], id) for r, id in self._ids.items()])
        return False


def _write(folder: Path) -> None:
    command = [sys.executable, "-P", "-m", "fusewright.cli", "example", str(folder)]
    variables = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    try:
        subprocess.run(command, env=variables, capture_output=True, timeout=_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        said = getattr(error, "stderr", None) or b""
        log.error("The example failed", error=str(error), output=said[-2000:])
        raise NotReadyError(
            "The server could not make the example; its log has the cause. "
            "Run `fusewright example DIR` yourself, and upload those files."
        ) from error


def _store(backends: Backends, role: str, folder: Path) -> str:
    with (folder / _FILES[role]).open("rb") as file:
        return uploads.store(backends, UPLOAD_ROLES[role], f"example-{_FILES[role]}", file).id
