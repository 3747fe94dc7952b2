"""Reads a sample file of any format into checked runs of the model."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from optimizer.errors import InvalidSamplesError
from optimizer.intake import limits, shapes
from optimizer.intake.archives import files_of
from optimizer.intake.readers import choose_reader
from optimizer.intake.reading import Piece, Reading
from optimizer.intake.runtime import Trial
from optimizer.intake.spool import Spool
from optimizer.intake.types import InputSpec, Sample, SampleSet, SourceModel
from optimizer.intake.uploads import open_upload
from optimizer.intake.values import class_indices, converted
from optimizer.options import Preprocess, Preset

_MOST_SHAPES_TRIED = 8
_MOST_TRIALS = 24


def read_samples(
    path: Path, source: SourceModel, preprocess: Preset | Preprocess | None, scratch: Path
) -> SampleSet:
    """Decode and check every sample, and keep them under `scratch`. Raises BadInputError."""
    upload = open_upload(path, InvalidSamplesError)
    reading = Reading(upload, source.inputs, Trial(source), preprocess)
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unpacked-", dir=scratch) as folder:
        reader, files = choose_reader(files_of(upload, Path(folder)), reading)
        pieces = (_checked(piece, reading) for piece in reader.read(files, reading))
        samples = _store(_batched(pieces, reading), reading, scratch.absolute())
    return SampleSet(samples, tuple(reading.warnings))


def _checked(piece: Piece, reading: Reading) -> Piece:
    subject, arrays = piece.subject, {}
    for spec in reading.inputs:
        array = piece.arrays[spec.name]
        if not (shapes.fits(spec, array.shape) or shapes.fits_as_row(spec, array.shape)):
            raise _wrong_shape(piece, spec)
        arrays[spec.name] = converted(array, spec, subject)
    labels = None if piece.labels is None else class_indices(piece.labels, subject)
    return Piece(piece.name, piece.file, arrays, labels)


def _wrong_shape(piece: Piece, spec: InputSpec) -> InvalidSamplesError:
    return InvalidSamplesError(
        f"{piece.subject} has the wrong shape for input '{spec.name}': expected "
        f"{shapes.spelled(spec.shape)}, found {list(piece.arrays[spec.name].shape)}. "
        "Send samples of the model's shape."
    )


def _batched(pieces: Iterable[Piece], reading: Reading) -> Iterator[Piece]:
    """Join single rows where the model takes a fixed batch of several."""
    rows: list[Piece] = []
    batch = runs = 0
    for piece in pieces:
        short = [s for s in reading.inputs if not shapes.fits(s, piece.arrays[s.name].shape)]
        if short:
            batch = shapes.fixed_batch(short[0]) or 1
            rows.append(piece)
            if len(rows) < batch:
                continue
            piece, rows = _joined(rows, reading), []
        runs += 1
        yield piece
    if rows and not runs:
        raise reading.upload.refusal(
            f"does not fill one batch of {shapes.signature(reading.inputs)}: expected at least "
            f"{batch} rows, found {len(rows)}. Send more."
        )
    if rows:
        reading.warn(f"left out the last {len(rows)} rows, which do not fill a batch of {batch}.")


def _joined(rows: Sequence[Piece], reading: Reading) -> Piece:
    arrays = {}
    for spec in reading.inputs:
        parts = [row.arrays[spec.name] for row in rows]
        if len({part.shape for part in parts}) > 1:
            raise InvalidSamplesError(
                f"{rows[0].subject} begins a batch of {len(rows)} whose rows of '{spec.name}' "
                "differ in shape. Give them one size."
            )
        is_shared = not parts[0].ndim or (
            shapes.fixed_batch(spec) and shapes.fits(spec, parts[0].shape)
        )
        arrays[spec.name] = parts[0] if is_shared else np.concatenate(parts)
        if not shapes.fits(spec, arrays[spec.name].shape):
            raise _wrong_shape(rows[0], spec)
    labels = [row.labels for row in rows if row.labels is not None]
    joined_labels = np.concatenate(labels) if len(labels) == len(rows) else None
    return Piece(rows[0].name, rows[0].file, arrays, joined_labels)


def _store(pieces: Iterable[Piece], reading: Reading, scratch: Path) -> list[Sample]:
    samples: list[Sample] = []
    suspects = _Suspects()
    upload = str(reading.upload)
    with tempfile.NamedTemporaryFile(prefix="samples-", dir=scratch, delete=False) as stream:
        spool = Spool(stream)
        for piece in pieces:
            with reading.upload.reading():
                samples.append(Sample(piece.name, spool.add(piece.arrays), piece.labels))
            limits.SAMPLES.check(len(samples), upload)
            limits.SAMPLES_SIZE.check(spool.size, upload)
            suspects.consider(piece, samples[-1])
            if len(samples) == 1:
                stream.flush()
                _check_runs(piece.subject, samples[0], reading)
    if not samples:
        raise reading.upload.refusal("holds no samples. Send at least one.")
    for subject, sample in suspects.found():
        if sample is not samples[0]:
            _check_runs(subject, sample, reading)
    return _labelled_throughout(samples, reading)


class _Suspects:
    """The samples that a model is likeliest to reject: new shapes, and extreme sizes or integers."""

    def __init__(self) -> None:
        self._by_shape: dict[object, tuple[str, Sample]] = {}
        self._extremes: dict[tuple[str, str], tuple[int, tuple[str, Sample]]] = {}

    def consider(self, piece: Piece, sample: Sample) -> None:
        suspect = (piece.subject, sample)
        if len(self._by_shape) < _MOST_SHAPES_TRIED:
            self._by_shape.setdefault(tuple(a.shape for a in piece.arrays.values()), suspect)
        for name, array in piece.arrays.items():
            scores = {"largest": array.size, "smallest": -array.size}
            if array.dtype.kind in "iu" and array.size:
                scores |= {"highest": int(array.max()), "lowest": -int(array.min())}
            for trait, score in scores.items():
                best = self._extremes.get((name, trait))
                if best is None or score > best[0]:
                    self._extremes[name, trait] = (score, suspect)

    def found(self) -> list[tuple[str, Sample]]:
        suspects = [*(suspect for _, suspect in self._extremes.values()), *self._by_shape.values()]
        return list(dict(suspects).items())[:_MOST_TRIALS]


def _check_runs(subject: str, sample: Sample, reading: Reading) -> None:
    feed = sample.load()
    if reason := reading.trial.objection(feed):
        found = ", ".join(f"'{name}' {list(array.shape)}" for name, array in feed.items())
        raise InvalidSamplesError(
            f"The model does not run on {subject} ({found:.300}): {reason}. "
            "Send inputs as the model gets them in use."
        )


def _labelled_throughout(samples: list[Sample], reading: Reading) -> list[Sample]:
    unlabelled = [sample.name for sample in samples if sample.labels is None]
    if 0 < len(unlabelled) < len(samples):
        raise reading.upload.refusal(
            f"has labels for only {len(samples) - len(unlabelled)} of {len(samples)} samples: "
            f"'{unlabelled[0]}' has none. Label every sample, or none."
        )
    return samples
