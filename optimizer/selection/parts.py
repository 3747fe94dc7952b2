"""Delivers a model in several parts, which are judged and timed together.

There are two sets of files. The native one has a part's portable file where that has no other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from fusewright.optimizer.artifacts import FUSED_MODEL, MODEL, NATIVE_LIBRARY, NATIVE_MODEL, of_part
from fusewright.optimizer.findings import FailedChecks, Fault, Finding, SteppedDown, Withdrawn
from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.gate.checks import failed_checks
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.job import EVALUATION, Job
from fusewright.optimizer.measure.latency import CONTROL, Timings
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.measure.whole import WholeEvaluator
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import ORIGINAL, Fidelity
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.shares import kl_within
from fusewright.optimizer.selection.benchmark import joined_by
from fusewright.optimizer.selection.delivery import (
    Delivery,
    native_speed_fault,
    portable_speed_fault,
    remove_model,
    write_candidate,
)
from fusewright.optimizer.selection.searched import Searched
from fusewright.optimizer.selection.verification import Delivered, judge_files

_MOST_SAFER_PLANS = 2
# Times the limit on word errors. Beyond it, a transcript may have run away or broken off.
_CHANCE_OVERSHOOT = 2


@dataclass(frozen=True)
class WholeDelivery:
    parts: Sequence[Delivery]
    files: dict[str, list[Model]]
    """By set, as is the fidelity. The sets go by the names of a single model's artifacts."""
    fidelity: dict[str, Fidelity]
    verified_on: dict[str, str]
    timings: Timings | None


class _Part:
    """Its files in the output folder, by set."""

    def __init__(self, searched: Searched, whole: Job, folder: Path) -> None:
        self._searched, self._folder, self._job = searched, folder, searched.job
        self._benchmark, self._found = searched.benchmark, list[Finding]()
        own = self._job.workload.cases
        self._cases = [at for at, case in enumerate(whole.workload.cases) if case in own]
        self._safer: dict[str, Iterator[Candidate]] = {}
        self.models: dict[str, Candidate] = {}
        save_model(searched.fused.lossless, self._path(FUSED_MODEL))
        self._put(MODEL, searched.choice.portable)
        if searched.choice.native:
            self._put(NATIVE_MODEL, searched.choice.native)

    def in_set(self, name: str) -> str:
        return name if name in self.models else MODEL

    def file(self, name: str) -> Model:
        return self._path(self.in_set(name)), self.models[self.in_set(name)].ops_library

    def step_down(self, name: str, fault: FailedChecks) -> bool:
        result = self._searched.result
        plans = result.safer_plans if name == MODEL else result.safer_native_plans
        below = plans.below(self.models[name], _share_to_keep(fault)) if plans else ()
        steps = self._safer.setdefault(name, islice(below, _MOST_SAFER_PLANS))
        if (safer := next(steps, None)) is None:
            return False
        self._benchmark = joined_by(self._job, self._benchmark, [safer])
        safer = self._benchmark.candidates[-1]
        self._found.append(SteppedDown(self.models[name].name, fault, safer.name))
        self._put(name, safer)
        return True

    def withdraw(self, name: str, fault: Fault, timings: Timings | None) -> Timings | None:
        """In favour of a file that was timed too, so that the timings hold with its times."""
        if name == NATIVE_MODEL:
            self._found.append(Withdrawn(self.models.pop(name).name, fault, None))
            remove_model(self._path(name))
        else:
            self._found.append(Withdrawn(self.models[name].name, fault, ORIGINAL))
            self._put(name, self._benchmark.candidates[0])
        return self.evened_out(timings)

    def evened_out(self, timings: Timings | None) -> Timings | None:
        """Where two sets hold the same file, they get the same times."""
        if timings and self.models[MODEL].name == ORIGINAL:
            timings = timings.with_same_times(MODEL, ORIGINAL, self._cases)
        if timings and NATIVE_MODEL in timings.rounds and NATIVE_MODEL not in self.models:
            timings = timings.with_same_times(NATIVE_MODEL, MODEL, self._cases)
        return timings

    def withdraw_slower(self, timings: Timings | None) -> Timings | None:
        if fault := portable_speed_fault(self._job, self.models[MODEL], self._share_of(timings)):
            timings = self.withdraw(MODEL, fault, timings)
        if NATIVE_MODEL in self.models and (fault := native_speed_fault(self._share_of(timings))):
            timings = self.withdraw(NATIVE_MODEL, fault, timings)
        return timings

    def delivery(self, timings: Timings | None) -> Delivery:
        runtime = self._job.runtime.describe()
        models = {
            name: Delivered(each, self._path(name), each.assessment.fidelity, runtime, {}, False)
            for name, each in self.models.items()
        }
        own = self._share_of(timings)
        return Delivery(models, own, self._searched.choice, self._found, self._benchmark)

    def _share_of(self, timings: Timings | None) -> Timings | None:
        return timings.only(self._cases) if timings and self._cases else None

    def _path(self, name: str) -> Path:
        return self._folder / of_part(self._job.workload.source.file_name, name)

    def _put(self, name: str, candidate: Candidate) -> None:
        fused = self._searched.fused
        self.models[name] = write_candidate(self._job, fused, candidate, self._path(name))


def deliver_parts(job: Job, searches: Sequence[Searched], folder: Path) -> WholeDelivery:
    """Unless a format or a plan was demanded, a part that fails this second test gives way."""
    job.tracker.start(Stage.MEASURE, "Timing the parts together")
    parts = [_Part(each, job, folder) for each in searches]
    timings = _time_afresh(job, parts)
    count = len(job.workload.roles.evaluation)
    job.tracker.advance(0.7, f"Judging the parts together on {count} samples")
    evaluator = WholeEvaluator(job.workload, job.asked, job.scratch / EVALUATION)
    judged: dict[tuple[Path, ...], tuple[Fidelity, str]] = {}

    def verdict_on(name: str) -> tuple[Fidelity, str]:
        members = {part.file(name)[0]: part.models[part.in_set(name)] for part in parts}
        if (key := tuple(each.path for each in members.values())) not in judged:
            judged_in = partial(evaluator.evaluate, [part.file(name) for part in parts])
            judged[key] = judge_files(job, members, judged_in)
        return judged[key]

    def made_safer(name: str) -> bool:
        """The noisiest part goes first."""
        nonlocal timings
        missed, failed = _misses(job, verdict_on(name)[0])
        lossy = [part for part in parts if name in part.models and part.models[name].model]
        if not (missed and lossy):
            return False
        checks = " and ".join(f"{check.name} with {check.value:.4g}" for check in missed.checks)
        job.tracker.log(f"The {'portable' if name == MODEL else 'native'} parts miss {checks}")
        noisiest = max(lossy, key=lambda part: part.models[name].noise)
        if not job.clock.must_finish and noisiest.step_down(name, missed):
            timings = _time_afresh(job, parts)
            return True
        if failed:  # Each further try would take another evaluation.
            for part in lossy if job.clock.must_hurry else [noisiest]:
                timings = part.withdraw(name, failed, timings)
        return failed is not None

    while not job.is_format_demanded and any(map(made_safer, _sets(parts))):
        pass
    if NATIVE_MODEL not in (sets := _sets(parts)):
        (folder / NATIVE_LIBRARY).unlink(missing_ok=True)
    return WholeDelivery(
        [part.delivery(timings) for part in parts],
        {name: [part.file(name) for part in parts] for name in sets},
        {name: verdict_on(name)[0] for name in sets},
        {name: verdict_on(name)[1] for name in sets},
        timings,
    )


def _sets(parts: Sequence[_Part]) -> list[str]:
    return [name for name in (MODEL, NATIVE_MODEL) if any(name in part.models for part in parts)]


def _misses(job: Job, fidelity: Fidelity) -> tuple[FailedChecks | None, FailedChecks | None]:
    """What is worth a safer plan, and what fails. While time lasts, a miss may be mere chance."""
    limits = [limit for limit in job.limits if limit.metric in fidelity.metrics]
    failed = failed_checks(fidelity, limits)
    if job.clock.elapsed_s >= job.clock.budget_s or job.clock.must_finish:
        return failed, failed
    is_speech = job.workload.task == "speech-recognition"
    aims = [
        x if is_speech and _is_borne_out_by_kl(x, fidelity) else replace(x, strict=True)
        for x in limits
    ]
    return failed_checks(fidelity, aims), failed


def _is_borne_out_by_kl(limit: Limit, fidelity: Fidelity) -> bool:
    """One near tie can change a tenth of a few transcripts at any precision, but hardly moves KL.

    Only speech pulls a changed text back on track, so only there does KL foretell word errors.
    """
    kl = fidelity.metrics.get("kl")
    if limit.name != "max_wer" or kl is None or kl.value > kl_within(limit.bound):
        return False
    return fidelity.metrics["wer"].value <= _CHANCE_OVERSHOOT * limit.bound


def _share_to_keep(missed: FailedChecks) -> float:
    """Of a part's noise. Word errors grow with its square root."""
    errors = (x for x in missed.checks if x.name == "max_wer" and x.value)
    return min([0.5, *((x.limit / (x.value or 1)) ** 2 for x in errors)])


def _time_afresh(job: Job, parts: Sequence[_Part]) -> Timings | None:
    """It also withdraws what turns out slower."""
    if job.runtime.is_stand_in:
        return None
    sets = _sets(parts)
    originals = job.open_whole([(each.source.path, None) for each in job.workload.parts])
    opened = {file: job.open(*file) for file in {x.file(name) for x in parts for name in sets}}
    sessions = dict.fromkeys([ORIGINAL, CONTROL], originals)
    sessions |= {name: job.joined([opened[part.file(name)] for part in parts]) for name in sets}
    timings: Timings | None = job.time_for_the_report(sessions, start=0.5, end=0.7)
    for part in parts:
        timings = part.evened_out(timings)
        timings = timings if job.is_format_demanded else part.withdraw_slower(timings)
    return timings
