"""Reads a sample file of any format into checked runs of the model."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.archives import files_of
from fusewright.optimizer.intake.readers import choose_reader
from fusewright.optimizer.intake.reading import Classes, Piece, Reading
from fusewright.optimizer.intake.runtime import DryRun
from fusewright.optimizer.intake.spool import spool
from fusewright.optimizer.intake.stacking import wrong_shape
from fusewright.optimizer.intake.suspects import Suspects
from fusewright.optimizer.intake.uploads import open_upload
from fusewright.optimizer.intake.values import class_indices, converted
from fusewright.optimizer.options import Preprocess, Preset, Task
from fusewright.optimizer.runtimes.session import Outputs
from fusewright.optimizer.workload import shapes
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.origins import Origin, Recording
from fusewright.optimizer.workload.samples import Sample, SampleSet


def read_samples(
    path: Path,
    source: SourceModel,
    preprocess: Preset | Preprocess | None,
    scratch: Path,
    task: Task | None = None,
) -> SampleSet:
    """Decode and check every sample, and keep them under `scratch`. Raises BadInputError."""
    upload = open_upload(path, InvalidSamplesError)
    reading = Reading(upload, source, DryRun(source), preprocess, task)
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unpacked-", dir=scratch) as folder:
        reader, files = choose_reader(files_of(upload, Path(folder)), reading)
        pieces = (_checked(piece, reading) for piece in reader.read(files, reading))
        samples = _store(_batched(pieces, reading), reading, scratch.absolute())
    return SampleSet(samples, tuple(reading.warnings))


def _checked(piece: Piece, reading: Reading) -> Piece:
    subject = piece.subject
    arrays = {s.name: converted(piece.arrays[s.name], s, subject) for s in reading.inputs}
    labels = None if piece.labels is None else class_indices(piece.labels, subject)
    return replace(piece, arrays=arrays, labels=labels)


def _batched(pieces: Iterable[Piece], reading: Reading) -> Iterator[Piece]:
    """Join single rows where the model takes a fixed batch, and refuse any other misfit."""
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
            raise wrong_shape(rows[0].subject, spec, parts[0].shape)
    labels = [row.labels for row in rows if row.labels is not None]
    joined_labels = np.concatenate(labels) if len(labels) == len(rows) else None
    origins = [origin for row in rows for origin in row.origins]
    return replace(rows[0], arrays=arrays, labels=joined_labels, origins=origins)


def _store(pieces: Iterable[Piece], reading: Reading, scratch: Path) -> list[Sample]:
    samples: list[Sample] = []
    suspects = Suspects(reading.dry_run)
    upload = str(reading.upload)
    with tempfile.NamedTemporaryFile(prefix="samples-", dir=scratch, delete=False) as stream:
        size = 0
        for piece in pieces:
            with reading.upload.reading():
                load = spool(piece.arrays, stream)
                origins = [_spooled(each, stream) for each in piece.origins]
            size += sum(array.nbytes for array in piece.arrays.values())
            about = (piece.labels, piece.file.name, piece.query, piece.transcript)
            samples.append(Sample(piece.name, load, *about, origins=origins))
            limits.SAMPLES.check(len(samples), upload)
            limits.SAMPLES_SIZE.check(size, upload)
            suspects.consider(piece, samples[-1])
            if len(samples) == 1:
                stream.flush()
                outputs = suspects.run(piece.subject, samples[0])
    if not samples:
        raise reading.upload.refusal("holds no samples. Send at least one.")
    suspects.run_all()
    if doubt := _doubt_about_labels(samples, piece.classes, outputs):
        reading.warn(f"ignored the labels, since {doubt}.")
        return [replace(sample, labels=None) for sample in samples]
    return samples


def _spooled(origin: Origin, stream: IO[bytes]) -> Origin:
    if not isinstance(origin, Recording):
        return origin
    load = spool({"sound": origin.load()}, stream)
    return replace(origin, load=lambda: load()["sound"])


def _doubt_about_labels(
    samples: Sequence[Sample], classes: Classes | None, outputs: Outputs
) -> str | None:
    """Wrong labels would make a good model look bad, so doubtful ones are not used."""
    labels = [sample.labels for sample in samples if sample.labels is not None]
    if not labels:
        return None
    if len(labels) < len(samples):
        name = next(sample.name for sample in samples if sample.labels is None)
        return f"'{name}' has none. Label every sample"
    scores = [v for v in outputs.values() if isinstance(v, np.ndarray) and v.dtype.kind == "f"]
    counts = [max(2, size) for array in scores for size in array.shape[1:] or (array.size,)]
    if classes and classes.total not in counts and (counts or not classes.are_listed):
        has = f"has {max(counts)}" if counts else "does not show how many it has"
        return (
            f"they name {classes.total} classes and the model {has}. Use class indices as names, "
            "or add a classes.txt with every class in the model's order, from 0 and with no header"
        )
    if len(scores) < len(outputs):  # The model may output its classes, whatever they are called.
        return None
    highest = max(int(array.max(initial=0)) for array in labels)
    if highest >= max(counts):
        return f"they go up to {highest} and the model's class indices end at {max(counts) - 1}"
    return None
