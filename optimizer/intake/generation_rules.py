"""Reads how an encoder and its decoder write text, from the files that came with them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusewright.optimizer.errors import InvalidModelError
from fusewright.optimizer.intake.companions import companion, configuration
from fusewright.optimizer.intake.tokenizing import detokenizer
from fusewright.optimizer.workload.decoder import Tokens
from fusewright.optimizer.workload.generation import Generation
from fusewright.optimizer.workload.model import SourceModel

# Whisper says about 100 tokens in its 30 seconds. A model that is stuck in a loop ends here.
_MOST_TOKENS = 128


def generation_of(encoder: SourceModel) -> Generation:
    config = configuration(encoder, "config.json")
    layers = (config.get("decoder"), config, configuration(encoder, "generation_config.json"))
    settings = {k: v for x in layers if isinstance(x, dict) for k, v in x.items() if v is not None}
    try:
        opening, ends = _opening(settings), _ids(settings["eos_token_id"])
        never, never_first = (_ids(settings.get(f"{x}suppress_tokens", [])) for x in ("", "begin_"))
        # Marian bars its padding token this way.
        never = [*never, *(int(x[0]) for x in settings.get("bad_words_ids", []) if len(x) == 1)]
        longest = min(len(opening) + _MOST_TOKENS, int(settings.get("max_target_positions", 2**31)))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidModelError(
            f"The upload does not say how its decoder starts and ends a text ({error} is missing "
            "or wrong). Send generation_config.json and config.json as the exporter wrote them."
        ) from None
    return Generation(
        encoder.outputs[0], opening, ends, never, never_first, longest, _speller(encoder)
    )


def _opening(settings: Mapping[str, Any]) -> list[Sequence[int]]:
    """Whisper goes on with a language, a task, and whether to tell times."""
    opening = [_ids(settings["decoder_start_token_id"])[:1]]
    forced = dict(settings.get("forced_decoder_ids", []))
    if settings.get("is_multilingual") and (languages := settings.get("lang_to_id")):
        stated = languages.get(f"<|{str(settings.get('language')).strip('<|>')}|>") or forced.get(1)
        tasks = settings["task_to_id"]
        task = tasks.get(settings.get("task")) or forced.get(2) or tasks["transcribe"]
        opening += [_ids(stated or [*languages.values()]), _ids(task)]
    elif "no_timestamps_token_id" not in settings:
        opening += [_ids(forced[place]) for place in sorted(forced)]
    last = (settings.get(key) for key in ("forced_bos_token_id", "no_timestamps_token_id"))
    return [*opening, *(_ids(token) for token in last if token is not None)]


def _ids(given: Any) -> Sequence[int]:
    return [int(each) for each in (given if isinstance(given, list) else [given])]


def _speller(encoder: SourceModel) -> Callable[[Tokens], str]:
    """Without a tokenizer, each token counts as a word."""
    file = companion(encoder, "tokenizer.json")
    return detokenizer(file) if file else lambda tokens: " ".join(map(str, tokens))
