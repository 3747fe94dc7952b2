"""Fetches artifacts. They get their names only once all of them have passed their checks."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path

from fusewright.client import folders
from fusewright.client.connection import Connection, PassingError, job_path
from fusewright.client.errors import ConflictError, DownloadError, JobFailedError, NotFoundError
from fusewright.client.records import Artifact, Job
from fusewright.optimizer.artifacts import BUNDLE, as_saved, is_plain

_PARTS = ".*.fusewright-part"


def download(
    connection: Connection, job: Job, out: Path, names: Sequence[str] | None
) -> list[Path]:
    wanted = {as_saved(artifact.name): artifact for artifact in _chosen(job, names)}
    folders.check_folder(out, job.kind)
    paths = [out / name for name in wanted]
    with writing_into(out):
        earlier = folders.earlier_artifacts(out, job.kind)
        lacking = [name for name, artifact in wanted.items() if not _holds(out / name, artifact)]
        folders.refuse_replacing(out, lacking)
        out.mkdir(parents=True, exist_ok=True)
        parts = {out / name: _fetch(connection, job, wanted[name], out) for name in lacking}
        for path in parts:
            path.parent.mkdir(exist_ok=True)
        for path, part in parts.items():
            part.replace(path)
        if names is None:
            folders.remove_artifacts(out, earlier, but=paths)
            for abandoned in out.glob(_PARTS):
                abandoned.unlink(missing_ok=True)
    return paths


@contextmanager
def writing_into(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DownloadError(
            f"Cannot write to {error.filename2 or error.filename or out}: {error.strerror}. "
            "Make room there, or choose another output folder."
        ) from None


def _chosen(job: Job, names: Sequence[str] | None) -> list[Artifact]:
    if not job.is_final:
        raise ConflictError(f"The job is still {job.status}, so it has no artifacts. Wait for it.")
    if job.status != "succeeded":
        raise JobFailedError(job)
    delivered = {artifact.name: artifact for artifact in job.artifacts}
    if names is None:
        names = [name for name in delivered if name != BUNDLE]
    for name in names:
        if name not in delivered:
            raise NotFoundError(f"The job has no artifact '{name}'. It has {', '.join(delivered)}.")
        if not is_plain(name):
            raise DownloadError(
                f"The server names an artifact {name!r:.200}, which is no plain file name. "
                "Nothing was downloaded; tell its operator."
            )
    return [delivered[name] for name in dict.fromkeys(names)]


def _holds(path: Path, artifact: Artifact) -> bool:
    if not path.is_file() or path.stat().st_size != artifact.size:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == artifact.sha256


def _fetch(connection: Connection, job: Job, artifact: Artifact, out: Path) -> Path:
    """A hidden file with the artifact's bytes. If this is cut short, a later call resumes it."""
    part = out / _PARTS.replace("*", f"{artifact.name}.{artifact.sha256[:16]}")
    # The second round starts afresh: what was resumed may have been bad.
    for _ in range(2):
        part.touch()
        connection.persist(partial(_extend, connection, job, artifact, part))
        if _holds(part, artifact):
            return part
        part.unlink()
    raise DownloadError(
        f"{artifact.name} arrived twice with the wrong size or SHA-256, and was discarded. "
        "The server's copy may be damaged: run the job again."
    )


def _extend(connection: Connection, job: Job, artifact: Artifact, part: Path) -> None:
    had = part.stat().st_size
    if had >= artifact.size:
        return
    # Ranges count the bytes as they are stored.
    headers = {"Accept-Encoding": "identity"}
    if had:
        headers |= {"Range": f"bytes={had}-", "If-Range": f'"{artifact.sha256}"'}
    # Not `artifact.url`: the key must go to no other place than the one that the caller named.
    path = job_path(job.id, "artifacts", artifact.name)
    try:
        with connection.open("GET", path, headers=headers) as response:
            is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
            with part.open("ab" if is_resumed else "wb") as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    if (done := file.tell()) > artifact.size:
                        return
                    connection.observer.transferred("download", artifact.name, done, artifact.size)
                file.flush()
                os.fsync(file.fileno())
    except PassingError as error:
        # Without ranges each try starts over, and getting further than the last means nothing.
        error.made_headway = part.stat().st_size > had and (is_resumed or not had)
        raise
