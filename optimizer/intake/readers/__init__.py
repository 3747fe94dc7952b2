"""The sample formats. A new one is a module here and an entry in `READERS`."""

from collections.abc import Sequence

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.intake.kinds import GENERAL_FIXES, Kind
from fusewright.optimizer.intake.readers import (
    csv_files,
    images,
    json_files,
    numpy_files,
    sounds,
    tensor_files,
    text_lines,
)
from fusewright.optimizer.intake.reading import Reader, Reading
from fusewright.optimizer.intake.uploads import UserFile, listed
from fusewright.optimizer.options import Preprocess

# The first that finds its files reads the upload.
READERS: Sequence[Reader] = (
    tensor_files,
    numpy_files,
    sounds,
    images,
    text_lines,
    json_files,
    csv_files,
)

_FORMATS = (
    "Send an .npz file with one array for each input, or .npy, JSON, JSON Lines, CSV or TSV, "
    "or images, or sound as WAV, FLAC, MP3 or Ogg."
)
_FIXES = {
    **GENERAL_FIXES,
    **dict.fromkeys((Kind.PICKLE, Kind.PYTORCH), "Pickles can run code: save with `numpy.savez`."),
    **dict.fromkeys((Kind.WORKBOOK, Kind.PARQUET), "Save the table as CSV."),
    Kind.OTHER_IMAGE: "Convert it to JPEG or PNG, or its sound to WAV or FLAC.",
}


def choose_reader(files: Sequence[UserFile], reading: Reading) -> tuple[Reader, list[UserFile]]:
    for file in files:
        if file.kind is Kind.LFS_POINTER:
            raise _not_samples(file)
    for reader in READERS:
        if chosen := reader.select(files, reading):
            taken = {file.name for file in chosen}
            if others := [file.name for file in files if file.name not in taken]:
                reading.warn(f"ignored {listed(others)}.")
            for code in sorted({f.encoding for f in chosen if f.kind is Kind.TEXT} - {"utf_8"}):
                name = code.upper().replace("CP", "Windows-").removesuffix("_LE").replace("_", "-")
                reading.warn(f"read its text as {name}. If that is wrong, save it as UTF-8.")
            _warn_of_idle_options(reader, reading)
            return reader, chosen
    if len(files) == 1:
        raise _not_samples(files[0])
    raise reading.upload.refusal(
        f"holds no samples, only {listed(file.name for file in files)}. {_FORMATS}"
    )


def _warn_of_idle_options(reader: Reader, reading: Reading) -> None:
    option = reading.preprocess
    given = option if isinstance(option, Preprocess) else Preprocess(preset=option)
    fields = given.model_dump(exclude_none=True)
    for content, its_reader, names in (
        ("images", images, [name for name in fields if name not in sounds.OPTIONS]),
        ("sound", sounds, [name for name in fields if name in sounds.OPTIONS]),
    ):
        if names and reader is not its_reader:
            part = "" if len(names) == len(fields) else f"{listed(names)} of "
            reading.warn(f"holds no {content}, so {part}the option `preprocess` was not applied.")


def _not_samples(file: UserFile) -> BadInputError:
    fix = _FIXES.get(file.kind, _FORMATS)
    return file.refusal(f"cannot be read as samples: it is {file.kind.value}. {fix}")
