"""The workload of a model in several files, and one for each of them.

A part is judged by what the decoder then predicts along the original's text, with all other parts
as they were uploaded.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from tempfile import NamedTemporaryFile

import numpy as np

from fusewright.optimizer.errors import (
    InvalidOptionsError,
    InvalidSamplesError,
    UnsupportedModelError,
)
from fusewright.optimizer.intake import language
from fusewright.optimizer.intake.cases import timed_cases
from fusewright.optimizer.intake.companions import configuration
from fusewright.optimizer.intake.decoders import decoder_of, obstacle_in, omissible_inputs
from fusewright.optimizer.intake.decoding_cases import DecodingCases
from fusewright.optimizer.intake.generation_rules import generation_of
from fusewright.optimizer.intake.model import Export
from fusewright.optimizer.intake.sent import Request
from fusewright.optimizer.intake.spool import spool
from fusewright.optimizer.intake.variants import is_encoder
from fusewright.optimizer.options import Accuracy, Options, Task
from fusewright.optimizer.process.parallel import map_ahead, threads_per_worker
from fusewright.optimizer.runtimes.calls import Call
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session
from fusewright.optimizer.runtimes.tap import Run, run_of
from fusewright.optimizer.text import series
from fusewright.optimizer.workload.decoder import Decoder, Decoding, Role
from fusewright.optimizer.workload.drivers.call import Driver
from fusewright.optimizer.workload.drivers.forced import TeacherForced
from fusewright.optimizer.workload.generation import Generation
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.readouts import NextTokens, Readout, ThroughDecoder
from fusewright.optimizer.workload.roles import Roles
from fusewright.optimizer.workload.samples import Sample, Text, text_of
from fusewright.optimizer.workload.states import InputUse
from fusewright.optimizer.workload.workload import Workload

ENCODE = "encode"

# The original must write a text for each, which takes as long as a request does.
_MOST_HELD_OUT, _MOST_CALIBRATION, _FEWEST_CALIBRATION = 24, 128, 8
# Of an evaluation file, and of the calibration samples where none was sent.
_MOST_EVALUATED, _MOST_SPLIT_OFF = 1000, 128
_WRITING_SHARE_OF_BUDGET = 0.05
_LIMITS = ("min_sqnr_db", "min_agreement", "max_kl")
_ALONE = "Send one of them alone to optimize it by itself."


def parts_workload(export: Export, request: Request) -> Workload:
    options, sources = request.options, export.parts
    has_encoder = is_encoder(sources[0].file_name)
    decoders = sources[has_encoder:]
    decoder = decoder_of(decoders[0], decoders[-1], options)
    _check_drivable(export, decoder, has_encoder)
    _check_options(export, options, has_encoder)
    runs = [run_of(Session(each.path, threads=threads_per_worker())) for each in sources]
    prompt, files = runs[has_encoder], (decoders[0].file_name, decoders[-1].file_name)

    def decoding(roles: Roles) -> DecodingCases:
        return DecodingCases(decoder, language.typical_text(roles), prompt, runs[-1], files)

    names = series([f"'{each.file_name}'" for each in sources])
    if has_encoder:
        generation = generation_of(sources[0])
        roles, warnings = _written_roles(sources[0], decoder, generation, runs, request)
        cases = _cases(sources[0], roles, decoding(roles), request)
        description = (
            f"An encoder and its decoder, in {names}. Together they are judged by word errors "
            "against the texts that the original writes, greedily."
        )
    else:
        generation, sent = None, request.samples(sources[0], None, omissible_inputs(decoder))
        logits = prompt(decoder.feed(np.zeros((1, 1), np.int64), 0, {}), 0)[str(decoder.logits)]
        roles, warnings = language.text_roles(decoder, sent, request, logits.shape[-1])
        cases = language.language_cases(decoding(roles), request)
        how = language.how_judged(roles, decoder.judged_steps)
        description = f"A language model in {names}. {how}"
    whole = Workload(
        export.whole,
        options.task or (_task_of(sources[0]) if has_encoder else "text-generation"),
        roles,
        InputUse(),
        cases,
        warnings,
        description=description,
        decoder=decoder,
        generation=generation,
    )
    return replace(whole, parts=[*_parts(whole, sources, decoder, prompt)])


def _check_drivable(export: Export, decoder: Decoder, has_encoder: bool) -> None:
    for source in export.parts[has_encoder:]:
        takes_tokens = any(Role.of(spec.name) is Role.TOKENS for spec in source.inputs)
        if not (takes_tokens and decoder.logits in source.outputs):
            raise UnsupportedModelError(
                f"'{export.name}' holds {len(export.parts)} models, but '{source.file_name}' is no "
                f"decoder of text: it does not turn input_ids into logits. {_ALONE}"
            )
        if source is not export.parts[has_encoder] and not decoder.cache:
            raise UnsupportedModelError(
                f"The names of '{source.file_name}' do not show which outputs feed its cache. "
                "Pair them in the option `state`."
            )
        if obstacle := obstacle_in(source, decoder, has_encoder):
            raise UnsupportedModelError(
                f"The decoder '{source.file_name}' {obstacle.cause}. {obstacle.fix}"
            )


def _check_options(export: Export, options: Options, has_encoder: bool) -> None:
    """The whole is judged only after all searches, which is too late to refuse its limits."""
    tasks = ["text-generation", *["speech-recognition"] * has_encoder]
    subject = f"'{export.name}' holds a model in several parts"
    if options.task and options.task not in tasks:
        raise InvalidOptionsError(
            f"{subject}, whose task can be {' or '.join(tasks)}, but not {options.task}. {_ALONE}"
        )
    known = [*_LIMITS, *["max_wer"] * has_encoder]
    for name in Accuracy.model_fields.keys() - known:
        if any(getattr(each, name) is not None for each in (options.accuracy, options.gate)):
            raise InvalidOptionsError(
                f"{subject}, to which only {series(known)} apply. Leave {name} out."
            )


def _task_of(encoder: SourceModel) -> Task:
    hears = "sampling_rate" in configuration(encoder, "preprocessor_config.json")
    hears |= any(spec.name in ("input_features", "input_values") for spec in encoder.inputs)
    return "speech-recognition" if hears else "text-generation"


def _written_roles(
    encoder: SourceModel,
    decoder: Decoder,
    generation: Generation,
    runs: Sequence[Run],
    request: Request,
) -> tuple[Roles, list[str]]:
    """The encoder's samples. Those that a search needs get the original's text."""
    sent = request.samples(encoder)
    roles, warnings = request.roles(sent), [*sent.warnings]
    if len(sent.evaluation) > _MOST_EVALUATED:
        warnings.append(
            f"Only the first {_MOST_EVALUATED} of the evaluation samples judge the result."
        )

    def write(sample: Sample) -> tuple[Sample, Text, Feed]:
        try:
            context = generation.context(feed := sample.load(), runs[0](feed, 0))
            return sample, generation.write(Decoding(decoder, runs[1], runs[-1], context)), context
        except RuntimeRefusalError as error:
            raise InvalidSamplesError(
                f"The decoder does not run on what the encoder makes of {sample.name}: {error} "
                "Check that both are from one export."
            ) from None

    def written(samples: Iterable[Sample]) -> list[Sample]:
        with NamedTemporaryFile(prefix="encoded-", dir=request.scratch, delete=False) as file:
            return [
                replace(sample, text=replace(text, context=spool(context, file)))
                for sample, text, context in map_ahead(write, samples)
            ]

    def while_time_lasts(samples: Sequence[Sample]) -> Iterator[Sample]:
        """A replay takes just as many again, since their number decides what is drawn of each."""
        end = time.monotonic() + _WRITING_SHARE_OF_BUDGET * request.options.time_budget_s
        for done, sample in enumerate(samples[: request.fitted_on or _MOST_CALIBRATION]):
            if done >= max(_FEWEST_CALIBRATION, request.fitted_on) and time.monotonic() > end:
                return
            yield sample

    calibration = held_out = written(roles.held_out[:_MOST_HELD_OUT])
    if roles.held_out is not roles.calibration:
        calibration = written(while_time_lasts(roles.calibration))
    most = _MOST_EVALUATED if sent.evaluation else _MOST_SPLIT_OFF
    evaluation = held_out if roles.overlap else roles.evaluation[:most]
    return Roles(calibration, held_out, evaluation, roles.generated), warnings


def _cases(
    encoder: SourceModel, roles: Roles, decoding: DecodingCases, request: Request
) -> dict[str, Feed]:
    """One request. `shapes` are the encoder's, since the decoder's follow from its text."""
    encoded = timed_cases(encoder, roles.held_out, request.options)
    cases: dict[str, Feed] = {
        name.replace("call", ENCODE): Call(feed, repeats=1 / len(encoded), part=encoder.file_name)
        for name, feed in encoded.items()
    }
    given, length = decoding.text.given, len(decoding.text.tokens)
    options = request.options.model_copy(update={"shapes": None})
    steps = max(length - given - 1, 1)
    return cases | decoding.timed(options, given, given + steps // 2, steps)


def _parts(
    whole: Workload, sources: Sequence[SourceModel], decoder: Decoder, prompt: Run
) -> Iterator[Workload]:
    searched = replace(whole.roles, evaluation=whole.roles.held_out)

    def part(
        source: SourceModel, roles: Roles, driver: Driver, readout: Readout, steps: bool
    ) -> Workload:
        name = source.file_name
        own = (n for n, x in whole.cases.items() if isinstance(x, Call) and x.part == name)
        cases = {n: whole.cases[n] for n in own} or {"call": roles.held_out[0].load()}
        used = decoder if steps else None
        return Workload(
            source, "text-generation", roles, InputUse(), cases, (), driver, readout, decoder=used
        )

    if whole.generation:
        through = ThroughDecoder(whole.generation, decoder, prompt)
        yield part(sources[0], searched, Driver(), through, steps=False)
    first, last = sources[whole.generation is not None], sources[-1]
    texts = searched.changed(lambda x: replace(x, load=partial(decoder.prompt_of, text_of(x))))
    predictions = NextTokens(str(decoder.logits))
    stepped, forced = language.with_steps(decoder, prompt, texts), decoder.judged_steps
    if first is last:
        yield part(first, stepped, TeacherForced(decoder, forced), predictions, steps=True)
        return
    yield part(first, texts, TeacherForced(decoder, 0), predictions, steps=False)
    stepped = stepped.changed(lambda x: replace(x, load=x.further[0], further=x.further[1:]))
    yield part(last, stepped, TeacherForced(decoder, forced, prompt), predictions, steps=True)
