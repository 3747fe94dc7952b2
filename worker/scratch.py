"""The folder in which one attempt at a job works."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fusewright.store.leases import Lease

_NAME_BYTES = 120


@dataclass(frozen=True)
class Scratch:
    root: Path

    @property
    def out(self) -> Path:
        return self.root / "out"

    @property
    def temp(self) -> Path:
        return self.root / "tmp"

    def input_path(self, role: str, name: str) -> Path:
        """A place for a user's file. Its name matters: messages quote it, and it hints a format."""
        folder = self.root / "in" / role
        folder.mkdir(parents=True, exist_ok=True)
        return folder / (safe_name(name) or role)

    def hide_paths(self, text: str) -> str:
        """Leave only the file's name of any path in here: users know no other."""
        return re.sub(rf"{re.escape(str(self.root))}(/in/\w+|/out|/tmp)?/?", "", text)


@contextmanager
def scratch_for(parent: Path, lease: Lease) -> Iterator[Scratch]:
    scratch = Scratch(parent / _folder_name(lease))
    try:
        scratch.root.mkdir(mode=0o700, parents=True)
        scratch.temp.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch.root, ignore_errors=True)


def remove_abandoned(folders: list[Path], held: set[Lease]) -> None:
    """List `folders` before reading `held`: a folder is made only after its lease."""
    in_use = set(map(_folder_name, held))
    for folder in folders:
        if re.fullmatch(r"[0-9a-f]{32}-\d+", folder.name) and folder.name not in in_use:
            shutil.rmtree(folder, ignore_errors=True)


def safe_name(name: str) -> str:
    """One harmless path component. A long name loses its middle, and keeps its suffixes."""
    base = re.split(r"[/\\]", name)[-1]
    plain = re.sub(r"^[.\- ]", "_", re.sub(r"[^\w.\-+() ]", "_", base)).encode()
    if len(plain) > _NAME_BYTES:
        plain = plain[: _NAME_BYTES // 2] + plain[-_NAME_BYTES // 2 :]
    return plain.decode(errors="ignore")


def _folder_name(lease: Lease) -> str:
    return f"{lease.job_id}-{lease.fence}"
