"""The workload of a language model: texts that it is led along, a prompt and steps to time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.graph.last_position import picks_last_position
from fusewright.optimizer.intake.companions import configuration
from fusewright.optimizer.intake.decoding_cases import DecodingCases
from fusewright.optimizer.intake.sent import Request, Sent
from fusewright.optimizer.runtimes.session import Feed, Session
from fusewright.optimizer.runtimes.tap import Run, run_of
from fusewright.optimizer.workload.decoder import Decoder, Decoding, Role
from fusewright.optimizer.workload.drivers.forced import TeacherForced
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.readouts import NextTokens
from fusewright.optimizer.workload.roles import Roles, assign_roles
from fusewright.optimizer.workload.samples import Sample, Text, text_of
from fusewright.optimizer.workload.states import InputUse
from fusewright.optimizer.workload.workload import Workload

ANSWER_TOKENS = 32
"""A request is timed as a prompt and so many steps."""

_LONGEST_TIMED_PROMPT = 64
# A role's tokens are shared out among its texts, since many short ones tell more than a few long.
_CALIBRATION_TOKENS, _HELD_OUT_TOKENS, _EVALUATION_TOKENS = 8192, 640, 3072
_FEWEST_OF_A_TEXT = 48
# The original's predictions are kept on disk, in 2 GB.
_MOST_LOGITS, _FEWEST_TEXTS = 5e8, 16
_STEPS_WITHOUT_POSITIONS, _STEPS_TO_CALIBRATE_ON = 32, 8


def language_workload(
    source: SourceModel, decoder: Decoder, sent: Sent, request: Request
) -> Workload:
    run, name = run_of(Session(source.path)), str(decoder.logits)
    logits = run(decoder.feed(np.zeros((1, 2), np.int64), 0, {}), 0)[name]
    roles, warnings = text_roles(decoder, sent, request, vocabulary=logits.shape[-1])
    is_pruned = logits.size == logits.shape[-1]
    can_show = is_pruned and picks_last_position(source.model)
    by_steps = is_pruned and not can_show
    steps = _STEPS_WITHOUT_POSITIONS if by_steps else decoder.judged_steps
    how = how_judged(roles, steps if by_steps or decoder.steps_apart else None)
    shares = _shares_buffers(source)
    cases = language_cases(
        DecodingCases(decoder, typical_text(roles), run, run, shares_buffers=shares), request
    )
    cache = "one buffer for its past and present" if shares else "a cache"
    return Workload(
        source,
        "text-generation",
        with_steps(decoder, run, roles),
        InputUse(),
        cases,
        warnings,
        TeacherForced(decoder, steps),
        NextTokens(name, can_show),
        f"A language model with {cache if decoder.cache else 'no cache'}. {how}",
        decoder=decoder,
    )


def how_judged(roles: Roles, steps: int | None) -> str:
    """With `steps`, only those count, and the end of the prompt before them."""
    counts = [len(text.tokens) - text.given for text in map(text_of, roles.evaluation)]
    counts = [min(count, steps + 1) if steps else count for count in counts]
    return (
        f"It is led along the texts, and judged by its predictions of {sum(counts):,} tokens, "
        f"up to {max(counts)} of each."
    )


def language_cases(cases: DecodingCases, request: Request) -> dict[str, Feed]:
    length = min(len(cases.text.tokens) - 1, _LONGEST_TIMED_PROMPT)
    return cases.timed(request.options, length, length, ANSWER_TOKENS)


def typical_text(roles: Roles) -> Text:
    texts = sorted(map(text_of, roles.held_out), key=lambda text: len(text.tokens))
    return texts[len(texts) // 2]


def text_roles(
    decoder: Decoder, sent: Sent, request: Request, vocabulary: int
) -> tuple[Roles, list[str]]:
    """Of samples that hold a decoder's tokens. Also gives the warnings."""
    texts = sent.changed(partial(_as_texts, decoder))
    for sample in (*texts.calibration, *texts.evaluation):
        if (token := text_of(sample).tokens[1:].max()) >= vocabulary:
            raise InvalidSamplesError(
                f"{sample.name} has the token {token}, but the model's logits are only "
                f"{vocabulary:,} wide. Check the tokenizer, or set `task` if the model predicts "
                "no tokens."
            )
    roles = assign_roles(texts.calibration, texts.evaluation, request.seed)
    judged = _shortened(decoder, roles.evaluation, _EVALUATION_TOKENS)
    judged = _first_tokens(judged, _MOST_LOGITS / vocabulary, _FEWEST_TEXTS)
    warnings = [*sent.warnings]
    if sent.evaluation and len(judged) < len(roles.evaluation):
        warnings.append(
            f"Only the first {len(judged)} of the {len(roles.evaluation)} evaluation texts judge "
            "the result, since the original's predictions for all would not fit in 2 GB."
        )
    calibration, held_out = (
        _first_tokens(_shortened(decoder, role, most), most, 2)
        for role, most in (
            (roles.calibration, _CALIBRATION_TOKENS),
            (roles.held_out, _HELD_OUT_TOKENS),
        )
    )
    judged = calibration if roles.overlap else judged
    return Roles(calibration, held_out, judged, sent.generated), warnings


def with_steps(decoder: Decoder, prompt: Run, roles: Roles) -> Roles:
    """Layers that only steps run are calibrated on steps from all over each text.

    Otherwise a single step will do, for fusions and kernels to be checked on.
    """

    def steps_of(text: Text, most: int) -> list[Callable[[], Feed]]:
        """Each is made on demand, since a cache is large."""
        last = len(text.tokens) - 2
        places = np.unique(np.linspace(last, min(text.given, last), most).astype(int))
        return [partial(_step_of, decoder, prompt, text, place) for place in places]

    if decoder.steps_apart:
        most = _STEPS_TO_CALIBRATE_ON
        return roles.changed(lambda x: replace(x, further=steps_of(text_of(x), most)))
    if not decoder.cache:
        return roles
    first, *others = roles.held_out
    [step] = steps_of(text_of(first), 1)
    return replace(roles, held_out=[replace(first, further=[dict(step()).copy]), *others])


def _step_of(decoder: Decoder, prompt: Run, text: Text, place: int) -> Feed:
    """The call that takes this token of the text, with the original's cache."""
    decoding = Decoding(decoder, prompt, prompt, text.context())
    decoding.take(text.tokens[: place or 1])
    return decoding.feed_for([text.tokens[place]])


def _as_texts(decoder: Decoder, samples: Sequence[Sample]) -> list[Sample]:
    """An opening that all share, such as a system prompt, is fed but not judged."""
    rows = [(sample, row) for sample in samples for row in _token_rows(sample.load())]
    if samples and not (rows := [(sample, row) for sample, row in rows if len(row) > 1]):
        raise InvalidSamplesError(
            "Each text is a single token, so there is no next one to predict. Send longer texts."
        )
    places = zip(*(row[:-1] for _, row in rows), strict=False)
    shared = len([*takewhile(lambda tokens: len({*tokens}) == 1, places)])
    given = max(shared, 1) if len({row.tobytes() for _, row in rows}) > 1 else 1
    return [_sample_of(decoder, sample, Text(row, given)) for sample, row in rows]


def _sample_of(decoder: Decoder, sample: Sample, text: Text) -> Sample:
    return Sample(sample.name, partial(decoder.prompt_of, text), text=text, origins=sample.origins)


def _shortened(decoder: Decoder, samples: Sequence[Sample], total: int) -> Sequence[Sample]:
    most = max(total // max(len(samples), 1), _FEWEST_OF_A_TEXT)
    texts = (replace(x, tokens=x.tokens[: x.given + most]) for x in map(text_of, samples))
    return [_sample_of(decoder, x, text) for x, text in zip(samples, texts, strict=True)]


def _token_rows(feed: Feed) -> Iterator[NDArray[np.int64]]:
    by_role = {Role.of(name): np.atleast_2d(array) for name, array in feed.items()}
    tokens = by_role[Role.TOKENS].astype(np.int64)
    for row, mask in zip(tokens, by_role.get(Role.MASK, np.ones_like(tokens)), strict=True):
        yield row[mask != 0]


def _first_tokens(samples: Sequence[Sample], most: float, fewest: int) -> Sequence[Sample]:
    totals = np.cumsum([len(text_of(each).tokens) - text_of(each).given for each in samples])
    return samples[: max(int(np.searchsorted(totals, most, "right")), fewest)]


def _shares_buffers(source: SourceModel) -> bool:
    search = configuration(source, "genai_config.json").get("search")
    is_asked = isinstance(search, dict) and search.get("past_present_share_buffer")
    return bool(is_asked) and any(x.op_type == "GroupQueryAttention" for x in source.model.graph)
