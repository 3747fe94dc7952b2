"""Further releases of ONNX Runtime, each in a folder of its own, for the option `runtime_version`.

A process can load only one. So a job puts its release first on the import path, before anything
imports the runtime, and then does all of its work there.
"""

import os
import sys
from importlib.metadata import distributions
from pathlib import Path

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.options import OLDEST_RUNTIME

FOLDER_VARIABLE = "FUSEWRIGHT_RUNTIMES_DIR"
_PACKAGE = "onnxruntime"
_BUILDS = (_PACKAGE, "onnxruntime-gpu", "onnxruntime_gpu")


def runtimes_folder() -> Path:
    """By default within the Python environment, since each build suits one release of Python."""
    given = os.environ.get(FOLDER_VARIABLE)
    return Path(given).absolute() if given else Path(sys.prefix, "share/fusewright/runtimes")


def installed_versions() -> list[str]:
    """Without the one that Fusewright itself was installed with."""
    found = (path.parent.name for path in runtimes_folder().glob(f"1.[0-9][0-9]/{_PACKAGE}"))
    return sorted(version for version in found if version >= OLDEST_RUNTIME)


def current_version() -> str:
    """Such as 1.32: the one that this process has loaded, or would."""
    if loaded := sys.modules.get(_PACKAGE):
        exact = loaded.__version__
    else:  # They come in the order of the import path.
        exact = next(each.version for each in distributions() if each.name in _BUILDS)
    return ".".join(exact.split(".")[:2])


def select_runtime(version: str | None) -> None:
    """For this process and its children. Raises InvalidOptionsError."""
    if version is None or version == current_version():
        return
    if version not in installed_versions():
        raise InvalidOptionsError(
            f"runtime_version is {version}, but this machine has only ONNX Runtime "
            f"{', '.join(sorted({current_version(), *installed_versions()}))}. "
            f"Install it with `fusewright runtimes install {version}`."
        )
    folder = str(runtimes_folder() / version)
    if _PACKAGE in sys.modules:
        raise InvalidOptionsError(
            f"runtime_version is {version}, but this process has loaded ONNX Runtime "
            f"{current_version()} already. Start it with PYTHONPATH={folder}, or use the command "
            "`fusewright optimize`."
        )
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
