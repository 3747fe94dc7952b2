"""Text files in whatever encoding and line endings they were saved with."""

import codecs
from collections.abc import Iterator, Sequence

from optimizer.intake import limits
from optimizer.intake.kinds import Kind, wide_encoding
from optimizer.intake.uploads import UserFile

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
    with file.reading(), file.path.open(encoding=_encoding(file)) as stream:
        while line := stream.readline(limits.LINE.most + 1):
            limits.LINE.check(len(line), str(file))
            if "\0" in line:
                raise file.damaged("it holds NUL bytes")
            # Files that were joined end to end have a mark in the middle too.
            yield line.lstrip(_BOM).rstrip(_DOS_END_OF_FILE)


def opening_of(file: UserFile) -> str:
    head = file.head()
    return head.decode(wide_encoding(head) or "utf-8", "ignore").lstrip(_BOM).lstrip()


def _encoding(file: UserFile) -> str:
    """Text with no sign of UTF-8 in it, which is not valid as such, comes from Excel on Windows."""
    if wide := wide_encoding(file.head()):
        return wide
    decoder = codecs.getincrementaldecoder("utf-8")()
    is_ascii = True
    with file.path.open("rb") as stream:
        try:
            while chunk := stream.read(limits.MIB):
                is_ascii &= decoder.decode(chunk).isascii()
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            if is_ascii and error.object[: error.start].isascii():
                return "cp1252"
            raise file.refusal("is not valid text in one encoding. Save it as UTF-8.") from None
    return "utf-8"
