"""Text files in whatever encoding and line endings they were saved with."""

from collections.abc import Iterator, Sequence

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.kinds import Kind
from fusewright.optimizer.intake.uploads import UserFile

_NOTES = ("readme", "license", "licence", "notice", "about", "changelog")
_BOM = "\ufeff"
_DOS_END_OF_FILE = "\x1a"


def text_files(files: Sequence[UserFile], *suffixes: str) -> list[UserFile]:
    """Text files that may hold data. Among several, those with these suffixes go first."""
    texts = [file for file in files if file.kind is Kind.TEXT]
    if len(files) > 1:
        texts = [file for file in texts if file.place.stem.lower() not in _NOTES]
    return [file for file in texts if file.place.suffix.lower() in suffixes] or texts


def lines_of(file: UserFile) -> Iterator[str]:
    """Each line with its "\\n", whichever ending it had."""
    subject = str(file)
    with file.reading(), file.path.open(encoding=file.encoding) as stream:
        while line := stream.readline(limits.LINE.most + 1):
            limits.LINE.check(len(line), subject)
            if "\0" in line:
                raise file.damaged("it holds NUL bytes")
            # Files that were joined end to end have a mark in the middle too.
            yield line.lstrip(_BOM).rstrip(_DOS_END_OF_FILE)
