"""Writes the chosen models, then reloads those very files to time and judge them afresh.

The benchmark picked the luckiest of several timings, so its figures would flatter the winner.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import OptimizerError
from fusewright.optimizer.findings import Dropped, Fault, Finding, NoFaster, Slower, Withdrawn
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.gate.checks import failed_checks
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.job import EVALUATION, Job
from fusewright.optimizer.measure.latency import CONTROL, UNOPTIMIZED, WIN, Timings
from fusewright.optimizer.report import ORIGINAL, Fusion
from fusewright.optimizer.search.candidate import FUSED, Candidate
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.selection.benchmark import Benchmark
from fusewright.optimizer.selection.choice import Choice, is_much_smaller, lossless_choice
from fusewright.optimizer.selection.compatibility import fusion_fault
from fusewright.optimizer.selection.stepping_down import step_down
from fusewright.optimizer.selection.verification import Delivered, verify
from fusewright.optimizer.targets.admission import check_loadable


@dataclass(frozen=True)
class Delivery:
    models: dict[str, Delivered]
    """By artifact name."""
    timings: Timings | None
    """Of the artifacts, the original, its control, and the original without optimizations where
    the runtime has such a mode. None on a stand-in."""
    choice: Choice
    findings: list[Finding]
    """In their order, all that overturned the choice, or tried to."""
    benchmark: Benchmark
    """With any safer plans that were built since."""

    @property
    def tuning(self) -> Sequence[Fusion]:
        return max((each.candidate.tuning for each in self.models.values()), key=len)

    @property
    def lossy(self) -> dict[str, Delivered]:
        return {n: each for n, each in self.models.items() if each.candidate.outcome == "quantized"}


def deliver(
    job: Job, fused: Fused, result: SearchResult, benchmark: Benchmark, choice: Choice, folder: Path
) -> Delivery:
    """Unless a format or a plan was demanded, a model that fails its second test gives way.

    A fusion that fails in the target's runtime always does.
    """
    job.tracker.advance(0.45, f"Judging the result on {len(job.workload.roles.evaluation)} samples")
    evaluator = job.evaluator(fused.model, job.workload.roles.evaluation, EVALUATION)
    save_model(fused.lossless, folder / artifacts.FUSED_MODEL)
    found: list[Finding] = []
    chosen = {artifacts.MODEL: choice.portable}
    if choice.native:
        chosen[artifacts.NATIVE_MODEL] = choice.native
    written: dict[str, Delivered] = {}

    def write(name: str, each: Candidate) -> Delivered:
        if name not in written or written[name].candidate.path != each.path:
            saved = write_candidate(job, fused, each, folder / name)
            written[name] = verify(job, saved, folder / name, evaluator)
        return replace(written[name], candidate=replace(written[name].candidate, name=each.name))

    safer = {artifacts.MODEL: result.safer_plans, artifacts.NATIVE_MODEL: result.safer_native_plans}
    for name, winner in chosen.items():
        if winner.model and not job.is_format_demanded:
            chosen[name], benchmark, steps = step_down(
                job, winner, safer[name], benchmark, partial(write, name)
            )
            found += steps
    while True:
        is_fused = chosen[artifacts.MODEL].name == FUSED
        if is_fused and (unfit := fusion_fault(job, folder / artifacts.FUSED_MODEL, evaluator)):
            found += [Dropped(FUSED, unfit), Withdrawn(FUSED, unfit, ORIGINAL)]
            chosen[artifacts.MODEL] = benchmark.candidates[0]
        models = {name: write(name, each) for name, each in chosen.items()}
        timings = None if job.runtime.is_stand_in else _time_afresh(job, models)
        if job.is_format_demanded:
            return Delivery(models, timings, choice, found, benchmark)
        if artifacts.NATIVE_MODEL in models and (fault := _native_fault(job, models, timings)):
            found.append(Withdrawn(chosen.pop(artifacts.NATIVE_MODEL).name, fault, None))
            remove_model(models.pop(artifacts.NATIVE_MODEL).path, folder / artifacts.NATIVE_LIBRARY)
        fault = _portable_fault(job, models[artifacts.MODEL], timings)
        fallback = _fallback(job, benchmark, chosen[artifacts.MODEL])
        if not fault or fallback is None:
            return Delivery(models, timings, choice, found, benchmark)
        found.append(Withdrawn(chosen[artifacts.MODEL].name, fault, fallback.name))
        chosen[artifacts.MODEL] = fallback


def write_candidate(job: Job, fused: Fused, candidate: Candidate, path: Path) -> Candidate:
    """Returns it with the library that was delivered."""
    remove_model(path)
    is_one_file = job.workload.source.size_bytes == job.workload.source.path.stat().st_size
    if candidate.name == ORIGINAL and (amended := job.runtime.amended(job.workload.source.path)):
        save_model(ir.load(amended.absolute(), "protobuf"), path)
    elif candidate.name == ORIGINAL and is_one_file:
        shutil.copyfile(job.workload.source.path, path)
    else:
        lossless = fused.lossless if candidate.name == FUSED else job.workload.source.model
        save_model(candidate.model or lossless, path)
    if not candidate.is_native:
        _check_rules(job, fused, candidate, path)
    if candidate.ops_library:
        library = path.with_name(artifacts.NATIVE_LIBRARY)
        if not library.exists():  # Writing over a library that is loaded would crash.
            shutil.copy(candidate.ops_library, library)
        candidate = replace(candidate, ops_library=library)
    return candidate


def _check_rules(job: Job, fused: Fused, candidate: Candidate, path: Path) -> None:
    """On the saved bytes. The search checked its candidates, so if one fails, that is our fault."""
    saved = ir.load(path.absolute(), "protobuf")
    if candidate.model is None:  # Inlining and folding may have brought an obstacle to light.
        check_loadable(saved, job.workload.source.file_name, job.target)
    elif broken := job.target.violations(saved, origin=fused.model):
        raise OptimizerError(
            f"The result breaks a rule of the target '{job.target.name}': {broken[0]}. "
            "Please report this. Naming that node under 'exclude' may get round it."
        )


def remove_model(model: Path, *others: Path) -> None:
    for path in (model, model.with_name(artifacts.weights_of(model.name)), *others):
        path.unlink(missing_ok=True)


def _time_afresh(job: Job, models: dict[str, Delivered]) -> Timings:
    job.tracker.advance(0.7, "Timing the result afresh")
    path, threads = job.workload.source.path, job.options.threads
    sessions = dict.fromkeys([ORIGINAL, CONTROL], job.open(path))
    if job.runtime.has_plain_mode and not job.clock.is_late:
        sessions[UNOPTIMIZED] = job.runtime.open(path, threads=threads, optimize=False)
    for name, each in models.items():
        sessions[name] = job.open(each.path, each.candidate.ops_library)
    return job.time_for_the_report(sessions, start=0.7)


def _native_fault(job: Job, models: dict[str, Delivered], timings: Timings | None) -> Fault | None:
    if missed := failed_checks(models[artifacts.NATIVE_MODEL].fidelity, job.limits):
        return missed
    return native_speed_fault(timings)


def native_speed_fault(timings: Timings | None) -> Fault | None:
    for rival in (artifacts.MODEL, ORIGINAL):
        if _is_slower(artifacts.NATIVE_MODEL, rival, timings, floor=1):
            return NoFaster(rival)
    return None


def _portable_fault(job: Job, model: Delivered, timings: Timings | None) -> Fault | None:
    is_quantized = model.candidate.outcome == "quantized"
    if is_quantized and (missed := failed_checks(model.fidelity, job.limits)):
        return missed
    return portable_speed_fault(job, model.candidate, timings)


def portable_speed_fault(job: Job, model: Candidate, timings: Timings | None) -> Fault | None:
    may_tie = model.outcome != "quantized" or is_much_smaller(model, job.workload.source.size_bytes)
    if _is_slower(artifacts.MODEL, ORIGINAL, timings, floor=1 / WIN if may_tie else 1):
        return Slower()
    return None


def _is_slower(name: str, rival: str, timings: Timings | None, floor: float) -> bool:
    """Over all of the shapes, or clearly so at one of them."""
    if timings is None:
        return False
    is_slower_somewhere = any(each.speedup_ci[1] < 1 / WIN for each in timings.losses(name, rival))
    return timings.of(name, rival).speedup < floor or is_slower_somewhere


def _fallback(job: Job, benchmark: Benchmark, withdrawn: Candidate) -> Candidate | None:
    if withdrawn.outcome == "quantized":
        return lossless_choice(job, benchmark)
    return (
        benchmark.candidates[0]
        if withdrawn.name == FUSED and not job.workload.source.dropped_outputs
        else None
    )
