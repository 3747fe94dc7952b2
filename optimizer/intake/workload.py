"""Reads a model and its samples into a workload, by recognizing how it is run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake.cases import timed_cases
from fusewright.optimizer.intake.decoders import (
    decoder_of,
    is_decoder,
    obstacle_in,
    omissible_inputs,
)
from fusewright.optimizer.intake.language import language_workload
from fusewright.optimizer.intake.model import Export, load_export, model_warnings
from fusewright.optimizer.intake.parts import parts_workload
from fusewright.optimizer.intake.sent import Request, Sent
from fusewright.optimizer.intake.streams import declared_feedback, omissible_states, stream_workload
from fusewright.optimizer.intake.tasks import find_use, task_by_files
from fusewright.optimizer.options import Options, Task
from fusewright.optimizer.text import some_of
from fusewright.optimizer.workload.drivers.batches import batch_axes
from fusewright.optimizer.workload.drivers.queries import Queries, by_query
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.samples import Sample
from fusewright.optimizer.workload.states import study_inputs
from fusewright.optimizer.workload.workload import Workload

_PASSAGES_IN_A_BATCH = 8
_SAMPLES_FOR_SPREAD = 200


def read_workload(
    model: Path,
    sample_files: Sequence[Path | None],
    options: Options,
    seed: int,
    scratch: Path,
    fitted_on: int = 0,
) -> Workload:
    """The arguments are those of a `Request`. Raises BadInputError."""
    export = load_export(model, scratch, options.outputs)
    request = Request(sample_files, options, seed, scratch, fitted_on)
    workload = parts_workload(export, request) if export.parts[1:] else _single(export, request)
    description = workload.description
    if export.left_out:
        description += f" The workload does not run, and so leaves out, {some_of(export.left_out)}."
    warnings = [warning for each in export.parts for warning in model_warnings(each)]
    return replace(
        workload,
        sample_warnings=[*warnings, *workload.sample_warnings],
        description=description.strip(),
        companions=export.companions,
        shows_samples=options.include_samples and not workload.roles.generated,
    )


def _single(export: Export, request: Request) -> Workload:
    source, options = export.whole, request.options
    task = options.task or task_by_files(export)
    if is_decoder(source, options):
        return _with_decoder(source, task, request)
    feedback = declared_feedback([source], options.state)
    states = omissible_states(source, feedback) if request.has_samples else None
    sent = request.samples(source, task, states)
    if states and sent.withheld:
        return stream_workload(source, feedback, states, sent, request)
    return _called_once(source, task, sent, request)


def _with_decoder(source: SourceModel, task: Task | None, request: Request) -> Workload:
    """Samples that bring their own caches are single calls, as for any model with a state."""
    decoder = decoder_of(source, source, request.options)
    if obstacle := obstacle_in(source, decoder, has_encoder=False):
        try:
            sent = request.samples(source, task)
        except InvalidSamplesError as error:
            raise InvalidSamplesError(
                f"'{source.file_name}' is a decoder that text cannot feed: it {obstacle.cause}. "
                f"{obstacle.fix} Feeding it arrays failed too: {error}"
            ) from None
        return _called_once(source, task, sent, request)
    omissible = omissible_inputs(decoder)
    sent = request.samples(source, task, omissible)
    if {*omissible.states} - {*sent.withheld}:
        return _called_once(source, task, sent, request)
    if decoder.logits and task in (None, "text-generation"):
        return language_workload(source, decoder, sent, request)

    def whole(sample: Sample) -> Sample:
        return replace(sample, load=lambda: omissible.completed(sample.load()))

    sent = sent.changed(lambda samples: [*map(whole, samples)])
    return _called_once(source, task, sent, request, is_causal=True)


def _called_once(
    source: SourceModel, task: Task | None, sent: Sent, request: Request, is_causal: bool = False
) -> Workload:
    options = request.options
    if sent.generated and not options.task:  # No metric but SQNR means anything on noise.
        task = "generic"
    task, readout, description = find_use(source, task, sent.first, is_causal)
    studied = [] if sent.generated else sent.first
    inputs = study_inputs(source, studied, {} if is_causal else options.state)
    if is_causal:  # Its cache is as empty in use as it is here.
        inputs = replace(inputs, placeholders=[])
    if task == "ranking":
        sent = _as_queries(sent, batch_axes(source.inputs, inputs.settings), options)
    roles, spread = request.roles(sent), task in ("embedding", "ranking")
    if task == "generic" and not options.task and roles.have_labels:
        task = "classification"
    timed = [*roles.held_out, *roles.calibration[: _SAMPLES_FOR_SPREAD * spread]]
    return Workload(
        source,
        task,
        roles,
        inputs,
        timed_cases(source, timed, options, inputs.settings, spread),
        sent.warnings,
        Queries() if task == "ranking" else None,
        readout,
        description,
    )


def _as_queries(sent: Sent, axes: dict[str, int], options: Options) -> Sent:
    """A sample of several rows is a query already. A passage without a rival would test nothing."""
    batch, pooled = options.batch_size or _PASSAGES_IN_A_BATCH, list[Sample]()

    def queries(passages: Sequence[Sample]) -> Sequence[Sample]:
        if any(x.load()[name].shape[at] > 1 for x in passages[:1] for name, at in axes.items()):
            return passages
        sizes = Counter(each.query for each in passages)
        del sizes[None]
        lone = [each for each in passages if sizes[each.query] < 2]
        pooled.extend(lone)
        groups = (replace(x, query=str(at // _PASSAGES_IN_A_BATCH)) for at, x in enumerate(lone))
        shared = [each for each in passages if sizes[each.query] > 1]
        return [*by_query(shared, axes, batch), *by_query([*groups], axes, batch)]

    sent = sent.changed(queries)
    if len(pooled) < 2 or sent.generated:
        return sent
    warning = (
        f"{len(pooled):,} samples share their query with no other, so each {_PASSAGES_IN_A_BATCH} "
        "of them are ranked together. Send records with a 'query' and a 'passage', several for "
        "each query."
    )
    return replace(sent, warnings=[*sent.warnings, warning])
