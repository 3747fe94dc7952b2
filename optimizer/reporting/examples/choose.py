"""Picks each delivered model's examples, and puts their records together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from fusewright.optimizer.job import EVALUATION, Job
from fusewright.optimizer.measure import views
from fusewright.optimizer.measure.glimpses import Glimpses
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.report import ERRORS, ModelSummary
from fusewright.optimizer.report.examples import Example, Input, Outputs
from fusewright.optimizer.reporting.examples import inputs, media, outputs
from fusewright.optimizer.reporting.examples.continuations import Continuations
from fusewright.optimizer.reporting.examples.vocabulary import Vocabulary, one_line
from fusewright.optimizer.reporting.render.figures import leading_metric
from fusewright.optimizer.workload.samples import Sample

# Of report.json. Only pictures and masks that are mostly noise come near it.
_MOST_BYTES = 500_000

Role = Literal["worst", "typical"]


class _Pick(NamedTuple):
    role: Role
    sample: Sample
    value: float
    view: views.View | None


def choose_examples(
    job: Job, summaries: Mapping[str, ModelSummary], files: Mapping[str, Sequence[Model]]
) -> list[Example]:
    """Of the models in `summaries`, as they were judged. A failure costs only that model's."""
    if not job.workload.shows_samples:
        return []
    presenter, examples = _Presenter(job), list[Example]()
    for name, summary in summaries.items():
        metric = leading_metric(job.workload.task, summary.fidelity)
        if summary.outcome == "unchanged" or metric is None:
            continue
        try:
            for pick in _picks(job, files[name], metric):
                examples.append(presenter.example(pick, name, metric, files[name]))
        except Exception as error:
            job.tracker.log(f"The report lacks examples of {name}: {error!r:.300}")
    while sum(len(each.model_dump_json()) for each in examples) > _MOST_BYTES:
        examples.remove(max(reversed(examples), key=lambda each: each.role == "typical"))
    return examples


def _picks(job: Job, files: Sequence[Model], metric: str) -> Iterator[_Pick]:
    """The SQNR decides between samples with the same figure, as all are that kept their class."""
    glimpses = Glimpses(job.scratch / EVALUATION, [path for path, _ in files])
    sign = -1 if metric in ERRORS else 1
    ranked = sorted(
        (sign * each.figures[metric], each.figures["sqnr_db"], at)
        for at, each in enumerate(glimpses)
        if metric in each.figures
    )
    if not ranked:
        return
    roles: dict[int, Role] = {ranked[len(ranked) // 2][-1]: "typical"}
    roles[ranked[0][-1]] = "worst"
    picks = (
        _Pick(roles[at], job.workload.roles.evaluation[at], each.figures[metric], each.view)
        for at, each in enumerate(glimpses)
        if at in roles
    )
    yield from sorted(picks, key=lambda pick: pick.role != "worst")


class _Presenter:
    def __init__(self, job: Job) -> None:
        workload = job.workload
        self._vocabulary = Vocabulary((workload.parts or [workload])[0].source)
        self._continues = workload.decoder is not None and workload.generation is None
        self._continuations = Continuations(job, self._vocabulary)

    def example(self, pick: _Pick, model: str, metric: str, files: Sequence[Model]) -> Example:
        row: views.Row = getattr(pick.view, "row", views.Row())
        shown: Outputs | None
        if self._continues:
            prompt, shown = self._continuations.of(pick.sample, files)
            given = Input(texts=[prompt])
        else:
            given, shown = self._sides(pick.sample, pick.view, row)
        return Example(
            role=pick.role,
            name=one_line(pick.sample.name),
            model=model,
            metric=metric,
            value=pick.value,
            row=(row.at + 1, row.of) if row.of > 1 else None,
            input=given,
            outputs=shown,
        )

    def _sides(
        self, sample: Sample, view: views.View | None, row: views.Row
    ) -> tuple[Input, Outputs | None]:
        texts = inputs.texts_by_row(sample, self._vocabulary)
        if isinstance(view, views.Scores):
            has_query = len({each[0] for each in texts}) == 1 and all(x[1:] for x in texts)
            passages = [" / ".join(each[has_query:]) for each in texts]
            return Input(texts=texts[0][:1] if has_query else []), outputs.rankings(view, passages)
        seen, heard = inputs.image_of(sample, row), inputs.recording_of(sample, row)
        given = Input(
            picture=seen and media.picture(seen.pixels, is_rescaled=seen.is_rescaled),
            sound=heard and media.sound(heard.load(), heard.rate, heard.seconds),
            texts=texts[inputs.place_of(row, len(texts))] if texts else [],
            truth=self._truth(sample, view),
        )
        return given, self._outputs(view, seen.pixels.shape[:2] if seen else None)

    def _outputs(self, view: views.View | None, size: tuple[Any, ...] | None) -> Outputs | None:
        match view:
            case views.Transcripts():
                return outputs.transcripts(view)
            case views.Waves():
                return outputs.sounds(view)
            case views.Objects():
                return outputs.boxes(view, size, self._vocabulary)
            case views.Regions():
                return outputs.masks(view, self._vocabulary)
            case views.TopClasses():
                return outputs.classes(view, self._vocabulary)
            case views.Stretch():
                return outputs.values(view)
        return None

    def _truth(self, sample: Sample, view: views.View | None) -> str | None:
        labels = sample.labels
        if isinstance(view, views.TopClasses) and labels is not None and labels.size == view.row.of:
            return self._vocabulary.label(int(labels.ravel()[view.row.at]), view.classes)
        return sample.transcript and one_line(sample.transcript)
