"""Turns text into a language model's inputs with the user's `tokenizer.json`."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.intake.chat import ChatTemplate
from fusewright.optimizer.intake.json_text import json_document
from fusewright.optimizer.intake.uploads import UserFile
from fusewright.optimizer.workload import shapes
from fusewright.optimizer.workload.model import InputSpec

# What each input is fed, by its name. The first that matches counts.
_ROLES = {
    "mask": r"mask",
    "types": r"type|segment",
    "positions": r"position",
    "ids": r"ids|token|word",
}
_CONFIG = "tokenizer_config.json"
_DEFAULT_MOST_TOKENS = 512
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>", "</s>")


def roles_of(inputs: Sequence[InputSpec]) -> dict[str, str] | None:
    """Each input's role, or None for a model that does not take just tokens."""
    roles = {}
    for spec in inputs:
        role = next((r for r, pattern in _ROLES.items() if re.search(pattern, spec.name, re.I)), "")
        roles[spec.name] = role or ("ids" if spec.dtype.kind in "iu" else "")
    is_known = all(roles.values()) and all(len(s.shape or (1,)) in (1, 2) for s in inputs)
    return roles if is_known and list(roles.values()).count("ids") == 1 else None


class TextEncoder:
    """Pads only where the model's length is fixed, so that each text keeps its own otherwise."""

    def __init__(self, file: UserFile, inputs: Sequence[InputSpec]) -> None:
        from tokenizers import Tokenizer

        roles = roles_of(inputs)
        if roles is None:
            raise file.refusal(
                f"cannot feed a model that takes {shapes.signature(inputs)}: it gives token ids, "
                "a mask, token types and positions. Send an .npz file with every input."
            )
        self._file, self._inputs, self._roles = file, inputs, roles
        (ids,) = (spec for spec in inputs if roles[spec.name] == "ids")
        length = ids.shape[-1] if ids.shape and isinstance(ids.shape[-1], int) else None
        config, document = _config_beside(file), json_document(file)
        try:
            # Set in the document, since tokenizers 0.x and 1 share no other way.
            document["truncation"] = cut = _truncation(document, config)
            if len(ids.shape or ()) == 2 and (shapes.fixed_batch(ids) or 1) > 1:
                length = length or cut["max_length"]
            cut["max_length"] = length or cut["max_length"]
            document["padding"] = _padding(document, config, length) if length else None
            self._tokenizer = _ready(Tokenizer.from_str(json.dumps(document)))
        except Exception as error:  # 0.x raises nothing narrower.
            raise _unusable(file, error) from None
        self.spell = partial(_spelled, self._tokenizer)

    @cached_property
    def chat_template(self) -> ChatTemplate:
        return ChatTemplate(self._file, _config_beside(self._file))

    def encode(self, texts: Sequence[str], is_marked_up: bool = False) -> dict[str, NDArray[Any]]:
        """One text, or a pair. A chat that `is_marked_up` has its special tokens already."""
        item = texts[0] if len(texts) == 1 else (*texts,)
        try:
            [encoding] = self._tokenizer.encode_batch([item], add_special_tokens=not is_marked_up)
        except Exception as error:
            raise self._file.refusal(
                f"cannot encode {texts[0]!r:.60}: {error!s:.200}. Check the text and the tokenizer."
            ) from None
        mask = np.array(encoding.attention_mask, np.int64)
        fields = {
            "ids": np.array(encoding.ids, np.int64),
            "mask": mask,
            "types": np.array(encoding.type_ids, np.int64),
            "positions": np.maximum(mask.cumsum() - 1, 0),
        }
        return {
            spec.name: _with_batch(fields[self._roles[spec.name]], spec) for spec in self._inputs
        }


def detokenizer(file: UserFile) -> Callable[[Iterable[int]], str]:
    """It leaves special tokens out."""
    from tokenizers import Tokenizer

    try:
        tokenizer = _ready(Tokenizer.from_str(json.dumps(json_document(file))))
    except Exception as error:
        raise _unusable(file, error) from None
    return partial(_spelled, tokenizer)


def _spelled(tokenizer: Any, tokens: Iterable[int]) -> str:
    return str(tokenizer.decode([*map(int, tokens)], skip_special_tokens=True)).strip()


def _unusable(file: UserFile, error: Exception) -> BadInputError:
    return file.refusal(
        f"is not a usable tokenizer ({error!s:.200}). "
        f"Send the tokenizer.json and {_CONFIG} that `save_pretrained` writes."
    )


def _truncation(document: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    most = min(config.get("model_max_length") or math.inf, _DEFAULT_MOST_TOKENS)
    usual = {"max_length": int(most), "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    cut: dict[str, Any] = usual | (document.get("truncation") or {})
    return cut | {"direction": (config.get("truncation_side") or cut["direction"]).title()}


def _padding(document: dict[str, Any], config: dict[str, Any], length: int) -> dict[str, Any]:
    from tokenizers import Tokenizer

    id_of = _ready(Tokenizer.from_str(json.dumps(document))).token_to_id
    known = (n for n in map(id_of, (str(config.get("pad_token")), *_PAD_TOKENS)) if n is not None)
    usual = {"pad_id": next(known, 0), "pad_type_id": 0, "pad_token": "", "direction": "Right"}
    pad: dict[str, Any] = usual | (document.get("padding") or {})
    side = (config.get("padding_side") or pad["direction"]).title()
    return pad | {"strategy": {"Fixed": length}, "direction": side, "pad_to_multiple_of": None}


def _ready(tokenizer: Any) -> Any:
    """From tokenizers 1 on, only a compiled tokenizer encodes."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _config_beside(tokenizer: UserFile) -> dict[str, Any]:
    """Transformers keeps the sides to cut and to pad there, and lets them win."""
    file = replace(tokenizer, path=tokenizer.path.with_name(_CONFIG), name=_CONFIG)
    config = json_document(file) if file.path.is_file() else None
    return config if isinstance(config, dict) else {}


def _with_batch(values: NDArray[Any], spec: InputSpec) -> NDArray[Any]:
    if spec.shape is not None and len(spec.shape) == 1:
        return values
    return np.expand_dims(values, 0 if shapes.batch_axis(spec) == 0 else 1)
