"""Writes the chosen models, then reloads those very files to time and judge them afresh.

The contest picked the luckiest of several timings, so its figures would flatter the winner.
"""

import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from optimizer import artifacts
from optimizer.errors import OptimizerError
from optimizer.fusion.fuse import Fused
from optimizer.graph.files import save_model
from optimizer.job import Job
from optimizer.measure.examiner import Examiner
from optimizer.measure.latency import WIN, Laps, race
from optimizer.search.choice import Choice, lossless_choice
from optimizer.search.contender import FUSED, ORIGINAL, Contender
from optimizer.search.contest import Contest, timing_seconds
from optimizer.search.findings import Findings
from optimizer.search.fitness import fusion_fault, warn_of_dropped_fusion
from optimizer.search.stepping_down import how_it_misses, step_down
from optimizer.targets.admission import check_loadable
from optimizer.verification import Delivered, verify

CONTROL = "control"
UNOPTIMIZED = "unoptimized"
WITHDRAWN = "Withdrawn: "


@dataclass(frozen=True)
class Delivery:
    models: dict[str, Delivered]
    """By artifact name."""
    laps: Laps | None
    """Of the artifacts, the original, its control, and the original without optimizations where
    the runtime has such a mode. None on a stand-in."""
    verdicts: dict[str, str]
    contest: Contest
    """With any safer plans that were built since."""

    @property
    def lossy(self) -> dict[str, Delivered]:
        return {n: each for n, each in self.models.items() if each.contender.outcome == "quantized"}


def deliver(
    job: Job, fused: Fused, findings: Findings, contest: Contest, choice: Choice, folder: Path
) -> Delivery:
    """Unless a format or a plan was demanded, a model that fails its second test gives way.

    A fusion that fails in the target's runtime always does.
    """
    job.tracker.advance(0.45, f"Judging the result on {len(job.roles.evaluation)} samples")
    examiner = job.examiner(fused.model, job.roles.evaluation, "evaluation")
    save_model(fused.lossless, folder / artifacts.FUSED_MODEL)
    verdicts = dict(choice.verdicts)
    chosen = {artifacts.MODEL: choice.portable}
    if choice.native:
        chosen[artifacts.NATIVE_MODEL] = choice.native
    written: dict[str, Delivered] = {}

    def write(name: str, each: Contender) -> Delivered:
        if name not in written or written[name].contender.path != each.path:
            written[name] = _write(job, fused, each, folder / name, examiner)
        return replace(written[name], contender=replace(written[name].contender, name=each.name))

    ladders = {artifacts.MODEL: findings.ladder, artifacts.NATIVE_MODEL: findings.native_ladder}
    for name, winner in chosen.items():
        if winner.model and not job.is_format_demanded:
            chosen[name], contest, changed = step_down(
                job, winner, ladders[name], contest, partial(write, name)
            )
            verdicts |= changed
    while True:
        is_fused = chosen[artifacts.MODEL].name == FUSED
        if is_fused and (unfit := fusion_fault(job, folder / artifacts.FUSED_MODEL, examiner)):
            warn_of_dropped_fusion(job, unfit)
            verdicts = _after_withdrawal(verdicts, FUSED, unfit, ORIGINAL)
            chosen[artifacts.MODEL] = contest.contenders[0]
        models = {name: write(name, each) for name, each in chosen.items()}
        laps = None if job.runtime.is_stand_in else _time_afresh(job, models)
        if job.is_format_demanded:
            return Delivery(models, laps, verdicts, contest)
        if artifacts.NATIVE_MODEL in models and (fault := _native_fault(job, models, laps)):
            verdicts[chosen.pop(artifacts.NATIVE_MODEL).name] = f"Withheld: {fault}."
            _remove(models.pop(artifacts.NATIVE_MODEL).path, folder / artifacts.NATIVE_LIBRARY)
        fault = _portable_fault(job, models[artifacts.MODEL], laps)
        fallback = _fallback(job, contest, chosen[artifacts.MODEL])
        if not fault or fallback is None:
            return Delivery(models, laps, verdicts, contest)
        verdicts = _after_withdrawal(verdicts, chosen[artifacts.MODEL].name, fault, fallback.name)
        chosen[artifacts.MODEL] = fallback


def _after_withdrawal(
    verdicts: dict[str, str], withdrawn: str, fault: str, fallback: str
) -> dict[str, str]:
    reworded = {
        name: verdict.replace(artifacts.MODEL, f"'{withdrawn}', which was withdrawn")
        for name, verdict in verdicts.items()
    }
    return reworded | {
        withdrawn: f"{WITHDRAWN}{fault}.",
        fallback: "Delivered in place of a model that was withdrawn.",
    }


def _write(
    job: Job, fused: Fused, contender: Contender, path: Path, examiner: Examiner
) -> Delivered:
    _remove(path)
    is_one_file = job.source.size_bytes == job.source.path.stat().st_size
    if contender.name == ORIGINAL and is_one_file:
        shutil.copyfile(job.source.path, path)
    else:
        lossless = fused.lossless if contender.name == FUSED else job.source.model
        save_model(contender.model or lossless, path)
    if not contender.is_native:
        _check_rules(job, fused, contender, path)
    if contender.ops_library:
        library = path.with_name(artifacts.NATIVE_LIBRARY)
        if not library.exists():  # Writing over a library that is loaded would crash.
            shutil.copy(contender.ops_library, library)
        contender = replace(contender, ops_library=library)
    return verify(job, contender, path, examiner)


def _check_rules(job: Job, fused: Fused, contender: Contender, path: Path) -> None:
    """On the saved bytes. The search checked its candidates, so if one fails, that is our fault."""
    saved = ir.load(path.absolute(), "protobuf")
    if contender.model is None:  # Inlining and folding may have brought an obstacle to light.
        check_loadable(saved, job.source.file_name, job.target)
    elif broken := job.target.violations(saved, origin=fused.model):
        raise OptimizerError(
            f"The result breaks a rule of the target '{job.target.name}': {broken[0]}. "
            "Please report this. Naming that node under 'exclude' may get round it."
        )


def _remove(model: Path, *others: Path) -> None:
    for path in (model, model.with_name(artifacts.weights_of(model.name)), *others):
        path.unlink(missing_ok=True)


def _time_afresh(job: Job, models: dict[str, Delivered]) -> Laps:
    job.tracker.advance(0.7, "Timing the result afresh")
    runtime, threads = job.runtime, job.options.threads
    original = runtime.open(job.source.path, threads=threads)
    sessions = {ORIGINAL: original, CONTROL: original}
    if runtime.has_plain_mode:
        sessions[UNOPTIMIZED] = runtime.open(job.source.path, threads=threads, optimize=False)
    for name, each in models.items():
        library = each.contender.ops_library
        sessions[name] = runtime.open(each.path, threads=threads, ops_library=library)
    seconds = timing_seconds(job)
    return race(sessions, job.timing_feeds, seconds, lambda s: job.tracker.advance(0.7 + 0.3 * s))


def _native_fault(job: Job, models: dict[str, Delivered], laps: Laps | None) -> str | None:
    if missed := how_it_misses(models[artifacts.NATIVE_MODEL].fidelity, job.limits):
        return missed
    for rival, name in ((artifacts.MODEL, artifacts.MODEL), (ORIGINAL, "the original")):
        if _is_slower(artifacts.NATIVE_MODEL, rival, laps, floor=1):
            return f"timed afresh, it was no faster than {name}"
    return None


def _portable_fault(job: Job, model: Delivered, laps: Laps | None) -> str | None:
    is_quantized = model.contender.outcome == "quantized"
    if is_quantized and (missed := how_it_misses(model.fidelity, job.limits)):
        return missed
    if _is_slower(artifacts.MODEL, ORIGINAL, laps, floor=1 if is_quantized else 1 / WIN):
        return "timed afresh, it was slower than the original"
    return None


def _is_slower(name: str, rival: str, laps: Laps | None, floor: float) -> bool:
    """Over all of the shapes, or clearly so at one of them."""
    if laps is None:
        return False
    by_shape = (laps.timing(name, rival, shape) for shape in range(len(laps.calls[name])))
    is_slower_somewhere = any(timing.speedup_ci[1] < 1 / WIN for timing in by_shape)
    return laps.timing(name, rival).speedup < floor or is_slower_somewhere


def _fallback(job: Job, contest: Contest, withdrawn: Contender) -> Contender | None:
    if withdrawn.outcome == "quantized":
        return lossless_choice(job, contest)
    return contest.contenders[0] if withdrawn.name == FUSED and job.keeps_all_outputs else None
