"""How much an upload may hold. Each limit is checked before the memory or the disk is used."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from fusewright.optimizer.errors import LimitExceededError

MIB = 2**20
GIB = 2**30


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    fix: str

    def check(self, found: int, subject: str) -> None:
        if found > self.most:
            raise LimitExceededError(
                f"{subject} is over the limit of {self._spell(self.most)}: "
                f"found at least {self._spell(found)}. {self.fix}"
            )

    def check_count(self, items: Iterable[object], subject: str) -> None:
        """Counting is quick, and decoding as many only to refuse them takes minutes."""
        self.check(sum(1 for _ in islice(items, self.most + 1)), subject)

    def _spell(self, amount: int) -> str:
        if not self.unit.startswith("bytes"):
            return f"{amount:,} {self.unit}"
        size, name = (GIB, "GiB") if self.most >= GIB else (MIB, "MiB")
        return f"{amount / size:,.4g} {name}{self.unit.removeprefix('bytes')}"


_SEND_FEWER = "A few hundred samples are enough."

MODEL_FILE = Limit(2 * GIB, "bytes in one ONNX file", "Save the weights as external data.")
NODES = Limit(500_000, "nodes", "Split the model, or export it without unrolling its loops.")
NESTING = Limit(30, "levels of nesting", "Flatten it.")

UNPACKED = Limit(64 * GIB, "bytes unpacked", "Pack only what the job needs.")
MEMBERS = Limit(200_000, "files", "Pack only what the job needs.")
ARCHIVE_INDEX = Limit(48 * MIB, "bytes of file names", "Pack only what the job needs.")

SAMPLES = Limit(500_000, "samples", _SEND_FEWER)
SAMPLE_SIZE = Limit(1 * GIB, "bytes in one sample", "Send smaller samples.")
SAMPLES_SIZE = Limit(64 * GIB, "bytes of decoded samples", _SEND_FEWER)
PIXELS = Limit(120_000_000, "pixels", "Scale the image down.")
SOUND = Limit(3600, "seconds of sound", "Send a few hundred short recordings.")
SOUND_SIZE = Limit(4 * GIB, "bytes of decoded sound", "Send shorter files, or fewer channels.")
JSON_DOCUMENT = Limit(64 * MIB, "bytes in one JSON document", "Send JSON Lines or an .npz file.")
LINE = Limit(64 * MIB, "bytes in one line", "Send JSON Lines or an .npz file.")


def unpacked_limit(packed_bytes: int) -> Limit:
    """A small archive gets less room: real data does not shrink a hundredfold."""
    most = min(UNPACKED.most, max(8 * GIB, 100 * packed_bytes))
    return Limit(most, UNPACKED.unit, UNPACKED.fix)
