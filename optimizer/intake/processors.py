"""Finds the settings that transformers saves for preparing a model's images or sound."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fusewright.optimizer.errors import InvalidModelError
from fusewright.optimizer.intake.companions import configuration
from fusewright.optimizer.workload.model import SourceModel

_ALONE = "preprocessor_config.json"
_NESTED = "processor_config.json"


class Settings(BaseModel):
    """The keys that are read, with transformers' defaults."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


_Parsed = TypeVar("_Parsed", bound=Settings)


@dataclass(frozen=True)
class Processor:
    file_name: str
    settings: Mapping[str, Any]

    def __str__(self) -> str:
        return f"the model's '{self.file_name}'"

    @property
    def class_name(self) -> str:
        """Empty in the oldest files."""
        keys = ("image_processor_type", "audio_processor_type", "feature_extractor_type")
        return next((f"{self.settings[key]!s:.80}" for key in keys if key in self.settings), "")

    def parsed(self, kind: type[_Parsed], **defaults: Any) -> _Parsed:
        try:
            return kind.model_validate({**defaults, **self.settings})
        except ValidationError as error:
            first = error.errors()[0]
            key = str(first["loc"][0])
            if first["type"] == "missing" and key not in self.settings:
                raise self.refusal(f"lacks '{key}'") from None
            raise self.refusal(f"has {self.settings[key]!r:.80} for '{key}'") from None

    def refusal(self, predicate: str) -> InvalidModelError:
        return InvalidModelError(
            f"'{self.file_name}' {predicate}, so the samples cannot be prepared by it. "
            "Correct it, or send preprocessed arrays in an .npz file."
        )


def image_processor(source: SourceModel) -> Processor | None:
    return _processor(source, "image_processor")


def sound_processor(source: SourceModel) -> Processor | None:
    return _processor(source, "feature_extractor", "audio_processor")


def _processor(source: SourceModel, *sections: str) -> Processor | None:
    """Since version 5, transformers nests the settings, and looks for those first."""
    nested = configuration(source, _NESTED)
    section = next((nested[key] for key in sections if isinstance(nested.get(key), dict)), None)
    settings = section or configuration(source, _ALONE)
    given = {key: value for key, value in settings.items() if value is not None}
    return Processor(_NESTED if section else _ALONE, given) if given else None
