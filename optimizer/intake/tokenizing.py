"""Turns text into a language model's inputs with the user's `tokenizer.json`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.intake import limits, shapes
from optimizer.intake.text import lines_of
from optimizer.intake.types import InputSpec
from optimizer.intake.uploads import UserFile

# What each input is fed, by its name. The first that matches counts.
_ROLES = {
    "mask": r"mask",
    "types": r"type|segment",
    "positions": r"position",
    "ids": r"ids|token|word",
}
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
        from tokenizers import Padding, Tokenizer, Truncation

        roles = roles_of(inputs)
        if roles is None:
            raise file.refusal(
                f"cannot feed a model that takes {shapes.signature(inputs)}: it gives token ids, "
                "a mask, token types and positions. Send an .npz file with every input."
            )
        self._file, self._inputs, self._roles = file, inputs, roles
        limits.JSON_DOCUMENT.check(file.size, str(file))
        try:
            tokenizer = Tokenizer.from_str("".join(lines_of(file)))
            self._tokenizer = tokenizer.compile()
        except ValueError as error:
            raise file.refusal(
                f"is not a usable tokenizer ({error!s:.200}). "
                "Send the tokenizer.json that `save_pretrained` writes."
            ) from None
        (ids,) = (spec for spec in inputs if roles[spec.name] == "ids")
        length = ids.shape[-1] if ids.shape and isinstance(ids.shape[-1], int) else None
        most = tokenizer.truncation.max_length if tokenizer.truncation else _DEFAULT_MOST_TOKENS
        if length is None and len(ids.shape or ()) == 2 and (shapes.fixed_batch(ids) or 1) > 1:
            length = most
        self._truncation = Truncation(max_length=length or most)
        self._padding = None
        if length:
            known = (self._tokenizer.token_to_id(token) for token in _PAD_TOKENS)
            own = tokenizer.padding or Padding(pad_id=next((n for n in known if n is not None), 0))
            self._padding = Padding(own.direction, own.pad_id, own.pad_type_id, length=length)

    def encode(self, texts: Sequence[str]) -> dict[str, NDArray[Any]]:
        """One text, or a pair."""
        try:
            encoding = self._tokenizer.encode(
                texts[0] if len(texts) == 1 else texts,
                padding=self._padding,
                truncation=self._truncation,
            )
        except ValueError as error:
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


def _with_batch(values: NDArray[Any], spec: InputSpec) -> NDArray[Any]:
    if spec.shape is not None and len(spec.shape) == 1:
        return values
    return np.expand_dims(values, 0 if shapes.batch_axis(spec) == 0 else 1)
