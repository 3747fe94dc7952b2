"""The words for a model's numbers, as far as the files that came with it have them."""

from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.intake.companions import companion, configuration
from fusewright.optimizer.intake.tokenizing import detokenizer
from fusewright.optimizer.text import shorten
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.origins import KEPT_CHARACTERS, Speller, Writing
from fusewright.optimizer.workload.samples import Sample

_LONGEST_LABEL = 60


class Vocabulary:
    """A file that the job did not need may be broken, and then counts as missing."""

    def __init__(self, source: SourceModel) -> None:
        self._source = source
        self._settings = cache(self._read)

    def label(self, index: int, classes: int | None = None) -> str:
        """Names for another number of `classes` belong to another output."""
        names = self._settings("config.json").get("id2label")
        fits = isinstance(names, dict) and classes in (None, len(names)) and str(index) in names
        return (
            one_line(str(names[str(index)]), _LONGEST_LABEL) if names and fits else f"class {index}"
        )

    def speller(self, sample: Sample) -> Speller | None:
        own = (each.spell for each in sample.origins if isinstance(each, Writing))
        return next(own, None) or self._speller

    @cached_property
    def ends(self) -> set[int]:
        """The tokens that end a text."""
        places = [self._settings(name) for name in ("generation_config.json", "config.json")]
        places.append(self._settings("genai_config.json").get("model"))
        stated = (each.get("eos_token_id") for each in places if isinstance(each, dict))
        listed = (each if isinstance(each, list) else [each] for each in stated)
        return {token for each in listed for token in each if isinstance(token, int)}

    @cached_property
    def _speller(self) -> Speller | None:
        with suppress(BadInputError):
            if file := companion(self._source, "tokenizer.json"):
                return detokenizer(file)
        return None

    def _read(self, name: str) -> Any:
        with suppress(BadInputError):
            return configuration(self._source, name)
        return {}


def one_line(text: str, limit: int = KEPT_CHARACTERS) -> str:
    """A lone surrogate, which JSON may hold, cannot be written as UTF-8."""
    return shorten(" ".join(text.encode(errors="replace").decode().split()), limit)
