"""Finds the compiled kernels, and says what they need of a machine."""

import ctypes
import platform
import re
import sys
from pathlib import Path

from fusewright.optimizer.artifacts import NATIVE_LIBRARY
from fusewright.optimizer.errors import OptimizerError
from fusewright.optimizer.native.ops import ABI_VERSION
from fusewright.optimizer.report import NativeLibrary


def library_path() -> Path:
    # An editable install has two folders for this package: the sources, and what was built.
    for folder in sys.modules["fusewright.optimizer.native"].__path__:
        path = Path(folder) / NATIVE_LIBRARY
        if path.is_file():
            return path
    raise OptimizerError(
        f"{NATIVE_LIBRARY} is missing from this installation. "
        'Build it with `make install`, or set the option "native" to false.'
    )


def describe_library(path: Path) -> NativeLibrary:
    selected = ctypes.CDLL(str(path)).FusewrightInstructionSet
    selected.restype = ctypes.c_char_p
    instruction_set = selected()
    if instruction_set is None:
        raise OptimizerError(
            "FUSEWRIGHT_ISA names an instruction set that the kernels or this CPU lack. "
            "Unset it, or set it to 'plain'."
        )
    versions = re.findall(rb"GLIBC_(\d+)\.(\d+)", path.read_bytes())
    glibc = max(((int(major), int(minor)) for major, minor in versions), default=None)
    return NativeLibrary(
        abi_version=ABI_VERSION,
        architecture=platform.machine(),
        min_glibc=f"{glibc[0]}.{glibc[1]}" if glibc else None,
        instruction_set=instruction_set.decode(),
    )


def library_problem() -> str | None:
    """Why the kernels cannot run here, with the remedy."""
    try:
        describe_library(library_path())
    except (OptimizerError, OSError) as error:
        return str(error)
    return None
