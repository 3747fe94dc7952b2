"""The samples that a user sent for one model, and the roles that they get."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake.generated import generate_samples
from fusewright.optimizer.intake.plausibility import sample_warnings
from fusewright.optimizer.intake.reading import SentAnywayError
from fusewright.optimizer.intake.samples import read_samples
from fusewright.optimizer.options import Options, Task
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.roles import Roles, assign_roles
from fusewright.optimizer.workload.samples import Sample, SampleSet

_GENERATED_SAMPLES = 4


@dataclass(frozen=True)
class Omissible:
    """The inputs that samples may leave out: all of the states together, and any of the others."""

    states: Collection[str]
    others: Collection[str]
    completed: Callable[[Feed], Feed]

    def left_out_of(self, source: SourceModel, but: Collection[str] = ()) -> SourceModel:
        names = {*self.states, *self.others} - {*but}
        return source.taking_only(
            tuple(x for x in source.inputs if x.name not in names), self.completed
        )


@dataclass(frozen=True)
class Sent:
    calibration: Sequence[Sample]
    evaluation: Sequence[Sample]
    warnings: Sequence[str] = ()
    withheld: Collection[str] = ()
    """The inputs that the samples leave out."""
    generated: bool = False

    @property
    def first(self) -> Sequence[Sample]:
        return self.calibration or self.evaluation

    def changed(self, change: Callable[[Sequence[Sample]], Sequence[Sample]]) -> "Sent":
        return replace(
            self, calibration=change(self.calibration), evaluation=change(self.evaluation)
        )


@dataclass(frozen=True)
class Request:
    """What a job gives, beside its model."""

    sample_files: Sequence[Path | None]
    """For calibration, and for evaluation."""
    options: Options
    seed: int
    """It decides which samples are held out."""
    scratch: Path
    fitted_on: int = 0
    """How many calibration samples a replayed plan needs."""

    @property
    def has_samples(self) -> bool:
        return any(self.sample_files)

    def samples(
        self, source: SourceModel, task: Task | None = None, omissible: Omissible | None = None
    ) -> Sent:
        """Made up, if none were sent."""
        if not self.has_samples:
            return self._made_up(omissible.left_out_of(source) if omissible else source)
        (calibration, fitted), (evaluation, judged) = (
            self._read(path, source, task, omissible) if path else (SampleSet([]), ())
            for path in self.sample_files
        )
        states = {*omissible.states} if omissible else set()
        if all(self.sample_files) and states & {*fitted} != states & {*judged}:
            raise InvalidSamplesError(
                "Of the calibration and the evaluation samples, only one set holds the model's "
                "states. Leave them out of both, or send them with both."
            )
        implausible = sample_warnings(calibration.samples, evaluation.samples)
        warnings = [*calibration.warnings, *evaluation.warnings, *implausible]
        return Sent(calibration.samples, evaluation.samples, warnings, {*fitted, *judged})

    def roles(self, sent: Sent) -> Roles:
        roles = assign_roles(sent.calibration, sent.evaluation, self.seed)
        if not sent.evaluation:
            roles = roles.judging_on(_enough_to_judge(self.options), self.fitted_on)
        return replace(roles, generated=sent.generated)

    def _made_up(self, source: SourceModel) -> Sent:
        shapes = None if source.withheld else next(iter(self.options.timing_shapes), None)
        samples = generate_samples(source, _GENERATED_SAMPLES, self.options.seed, shapes)
        return Sent([], samples, withheld=source.withheld, generated=True)

    def _read(
        self, path: Path, source: SourceModel, task: Task | None, omissible: Omissible | None
    ) -> tuple[SampleSet, Collection[str]]:
        """With all inputs, or else with as few as the file holds."""

        def read(model: SourceModel) -> tuple[SampleSet, Collection[str]]:
            found = read_samples(path, model, self.options.preprocess, self.scratch, task)
            return found, model.withheld

        try:
            return read(source)
        except InvalidSamplesError as error:
            sent: set[str] = set()
            while omissible and sent.isdisjoint(omissible.states):
                try:
                    return read(omissible.left_out_of(source, but=sent))
                except SentAnywayError as found:
                    sent.update(found.names)
            raise error from None


def _enough_to_judge(options: Options) -> int:
    """On fewer samples, a limit of 98% agreement would in truth be one of 100%."""
    given = (options.accuracy, options.gate)
    margins = [100 - each.min_agreement for each in given if each.min_agreement is not None]
    margins += [each.max_top1_drop for each in given if each.max_top1_drop is not None]
    return math.ceil(100 / min(margins)) if margins and min(margins) > 0 else 0
