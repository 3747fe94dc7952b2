"""Finds the compiled kernels, and says what they need of a machine."""

import ctypes
import platform
import re
import sys
from pathlib import Path
from typing import Literal

from fusewright.optimizer.artifacts import LIBRARIES, NATIVE_LIBRARY
from fusewright.optimizer.errors import InvalidOptionsError, OptimizerError
from fusewright.optimizer.native.ops import ABI_VERSION
from fusewright.optimizer.options import Platform
from fusewright.optimizer.report import NativeLibrary

Checked = Literal["run", "emulated", "built"]

PLATFORMS: dict[Platform, tuple[str, Checked]] = {
    "linux-x86_64": ("glibc 2.17", "built"),
    "linux-aarch64": ("glibc 2.17", "emulated"),
    "macos-arm64": ("macOS 11", "built"),
    "windows-x86_64": ("Windows 10", "emulated"),
}
"""The oldest system that each library is built for, and how far a job on another can vouch."""


def own_platform() -> str:
    return f"{sys.platform}-{platform.machine()}"


def library_path(for_platform: Platform | None = None) -> Path:
    """By default the one that this machine's own compiler built."""
    if path := _installed(LIBRARIES[for_platform] if for_platform else NATIVE_LIBRARY):
        return path
    if for_platform:
        raise InvalidOptionsError(
            f"This installation has no kernel library for {for_platform}. Install Fusewright again "
            f"with FUSEWRIGHT_PLATFORMS={for_platform} or =all set, or leave it out of platforms."
        )
    raise OptimizerError(
        f"{NATIVE_LIBRARY} is missing from this installation. "
        'Build it with `make install`, or set the option "native" to false.'
    )


def installed_platforms() -> list[str]:
    return [each for each, name in LIBRARIES.items() if _installed(name)]


def _installed(name: str) -> Path | None:
    # An editable install has two folders for this package: the sources, and what was built.
    folders = sys.modules["fusewright.optimizer.native"].__path__
    return next(filter(Path.is_file, (Path(folder) / name for folder in folders)), None)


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
