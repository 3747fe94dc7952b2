"""Reads a model and its samples into a workload, by recognizing how it is run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.intake.cases import timed_cases
from fusewright.optimizer.intake.decoders import decoder_of, is_decoder, omissible_inputs, why_unfed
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
        description += f" The workload does not run {some_of(export.left_out)}, which is left out."
    warnings = [warning for each in export.parts for warning in model_warnings(each)]
    return replace(
        workload,
        sample_warnings=[*warnings, *workload.sample_warnings],
        description=description.strip(),
        companions=export.companions,
    )


def _single(export: Export, request: Request) -> Workload:
    source, options = export.whole, request.options
    task, feedback = options.task or task_by_files(export), declared_feedback(source, options.state)
    if is_decoder(source, options):
        return _with_decoder(source, task, request)
    if not request.has_samples:
        return _called_once(source, task, request.made_up(source), request)
    states = omissible_states(source, feedback)
    sent = request.read(source, task, states)
    if states and sent.withheld:
        return stream_workload(source, feedback, states, sent, request)
    return _called_once(source, task, sent, request)


def _with_decoder(source: SourceModel, task: Task | None, request: Request) -> Workload:
    """Samples that bring their own caches are single calls, as for any model with a state."""
    decoder = decoder_of(source, source, request.options)
    if why := why_unfed(source, decoder, has_encoder=False):
        try:
            sent = request.read(source, task) if request.has_samples else request.made_up(source)
        except InvalidSamplesError as error:
            raise InvalidSamplesError(
                f"'{source.file_name}' is a decoder that text cannot feed: it {why} "
                f"As arrays, the samples do not fit either: {error}"
            ) from None
        return _called_once(source, task, sent, request)
    omissible = omissible_inputs(decoder)
    if request.has_samples:
        sent = request.read(source, task, omissible)
    else:
        sent = request.made_up(omissible.left_out_of(source))
    if {*omissible.states} - {*sent.withheld}:
        return _called_once(source, task, sent, request)
    if decoder.logits and task in (None, "text-generation"):
        return language_workload(source, decoder, sent, request)

    def whole(sample: Sample) -> Sample:
        return replace(sample, load=lambda: omissible.completed(sample.load()))

    sent = sent.changed(lambda samples: [*map(whole, samples)])
    stateless = replace(request, options=request.options.model_copy(update={"state": {}}))
    return _called_once(source, task, sent, stateless, is_causal=True)


def _called_once(
    source: SourceModel, task: Task | None, sent: Sent, request: Request, is_causal: bool = False
) -> Workload:
    options = request.options
    if sent.generated and not options.task:  # No metric but SQNR means anything on noise.
        task = "generic"
    task, readout, description = find_use(source, task, sent.first, is_causal)
    inputs = study_inputs(source, [] if sent.generated else sent.first, options.state)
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
    """A sample of several rows is a query already."""
    batch = options.batch_size or _PASSAGES_IN_A_BATCH
    queries = {each.query for each in sent.first}
    if None in queries or len(queries) == len(sent.first):
        if any(sent.first[0].load()[name].shape[axis] > 1 for name, axis in axes.items()):
            return sent
        warning = (
            f"No two samples share a query, so each {_PASSAGES_IN_A_BATCH} in a row are ranked "
            "together. Send records with a 'query' and a 'passage', several for each query."
        )
        sent = replace(sent, warnings=[*sent.warnings, warning]).changed(_numbered_queries)
    return sent.changed(lambda passages: by_query(passages, axes, batch))


def _numbered_queries(samples: Sequence[Sample]) -> list[Sample]:
    return [replace(x, query=str(at // _PASSAGES_IN_A_BATCH)) for at, x in enumerate(samples)]
