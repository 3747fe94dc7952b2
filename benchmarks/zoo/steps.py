"""The steps for one model. Each does nothing where its stored result still holds."""

import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks.zoo import job
from benchmarks.zoo.folder import ModelFolder, staged
from benchmarks.zoo.judge import ORIGINAL, judge
from benchmarks.zoo.models import Model
from benchmarks.zoo.peers import Peer
from benchmarks.zoo.runners import Candidate, native_candidate
from benchmarks.zoo.sources import Sources
from benchmarks.zoo.verdict import (
    OURS,
    OURS_NATIVE,
    Conditions,
    Verdict,
    describe_machine,
    stored_verdict,
    tool_versions,
)

STEPS = ("build", "peers", "job", "judge")
T = TypeVar("T")


class SkippedError(Exception):
    """The model's data is missing."""


class StepError(Exception):
    """A step failed."""


class SetupError(Exception):
    """The environment lacks a package, which is no tool's fault."""


@dataclass(frozen=True)
class Settings:
    work: Path
    sources: Sources
    peers: Sequence[Peer]
    steps: Collection[str]
    redo: Collection[str]
    fusewright: Path
    samples: int | None
    rounds: int
    threads: int


def run_steps(model: Model, settings: Settings) -> None:
    folder = ModelFolder(settings.work / model.name)
    peers = [peer for peer in settings.peers if model.is_transformer or not peer.transformers_only]
    if "build" in settings.steps:
        _build(model, folder, settings)
    if not folder.is_built:
        raise SkippedError("it is not built; add the step `build`")
    if "peers" in settings.steps:
        for peer in peers:
            _build_peer(peer, model, folder, settings)
    if "job" in settings.steps:
        _run_job(model, folder, settings)
    if "judge" in settings.steps:
        _judge(peers, folder, settings)


def _build(model: Model, folder: ModelFolder, settings: Settings) -> None:
    if folder.is_built and "build" not in settings.redo:
        return
    if reasons := model.lacks(settings.sources):
        raise SkippedError("; ".join(reasons))
    _announce(folder, "building")
    isolated(partial(model.build, folder, settings.sources))


def _build_peer(peer: Peer, model: Model, folder: ModelFolder, settings: Settings) -> None:
    outcomes = (peer.path(folder), peer.error_path(folder))
    if any(map(folder.is_current, outcomes)) and "peers" not in settings.redo:
        return
    _announce(folder, peer.name)
    for path in outcomes:
        path.unlink(missing_ok=True)
    try:
        isolated(partial(peer.build, folder, model.is_transformer))
    except StepError as error:  # A user would meet it too, so it is a result.
        with staged(peer.error_path(folder)) as target:
            target.write_text(str(error))


def _run_job(model: Model, folder: ModelFolder, settings: Settings) -> None:
    last = job.stored_job(folder)
    if last and last.delivered and last.options == model.options and "job" not in settings.redo:
        return
    _announce(folder, OURS)
    job.run_job(settings.fusewright, folder, model.options)


def _judge(peers: Sequence[Peer], folder: ModelFolder, settings: Settings) -> None:
    our_job = job.stored_job(folder)
    entries = {peer.name: Candidate(peer.path(folder)) for peer in peers}
    if our_job and our_job.delivered:
        entries[OURS] = Candidate(folder.ours / job.PORTABLE)
        entries[OURS_NATIVE] = native_candidate(folder.ours / job.PORTABLE)
    candidates = {name: entry for name, entry in entries.items() if folder.is_current(entry.path)}
    files = {ORIGINAL: folder.model} | {name: entry.path for name, entry in candidates.items()}
    errors = {peer.name: peer.error_path(folder) for peer in peers}
    conditions = Conditions(
        machine=describe_machine(),
        versions=tool_versions(),
        sample_limit=settings.samples,
        rounds=settings.rounds,
        threads=settings.threads,
        job=our_job,
        modified_ns={name: path.stat().st_mtime_ns for name, path in files.items()},
        peer_errors={name: p.read_text() for name, p in errors.items() if folder.is_current(p)},
    )
    last = None if "judge" in settings.redo else stored_verdict(folder)
    if last and last.conditions == conditions:
        return
    _announce(folder, "judging")
    judgement = isolated(
        partial(
            judge,
            folder.model,
            candidates,
            folder.evaluation,
            settings.samples,
            settings.rounds,
            settings.threads,
        )
    )
    with staged(folder.verdict) as target:
        target.write_text(Verdict(conditions=conditions, judgement=judgement).model_dump_json())


def _announce(folder: ModelFolder, step: str) -> None:
    print(f"== {folder.path.name}: {step}", file=sys.stderr, flush=True)


def isolated(work: Callable[[], T]) -> T:
    """Run in a fresh process, so that no tool's memory, threads or crash reach the next step."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_in_child, work).result()
        except BrokenProcessPool:
            raise StepError("its process crashed or ran out of memory") from None


def _in_child(work: Callable[[], T]) -> T:
    os.dup2(2, 1)  # Standard output is for the tables alone.
    try:
        return work()
    except ModuleNotFoundError as error:
        raise SetupError(f"{error}. Install benchmarks/requirements.txt.") from None
    except Exception as error:
        traceback.print_exc()
        # As text, since a library's own exceptions may not survive pickling.
        raise StepError(f"{type(error).__name__}: {error}") from None
