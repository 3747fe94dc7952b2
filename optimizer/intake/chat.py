"""Writes chat messages out as a model's own template does."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from fusewright.optimizer.intake.text import lines_of
from fusewright.optimizer.intake.uploads import UserFile

_FILE = "chat_template.jinja"
# Some templates tell the model today's date, and a plan must meet the same samples on any day.
_DAY = date(2025, 1, 1)


class ChatTemplate:
    """It comes with the upload, so Jinja's sandbox keeps it from anything but its arguments."""

    def __init__(self, tokenizer: UserFile, config: Mapping[str, Any]) -> None:
        file = replace(tokenizer, path=tokenizer.path.with_name(_FILE), name=_FILE)
        source = "".join(lines_of(file)) if file.path.is_file() else config.get("chat_template")
        if isinstance(source, list):
            named = (each for each in source if isinstance(each, dict))
            source = next((x.get("template") for x in named if x.get("name") == "default"), None)
        if not isinstance(source, str):
            raise tokenizer.refusal(
                f"has no chat template beside it, so messages cannot be read. Send {_FILE} or the "
                "tokenizer_config.json that holds one, or send plain texts."
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **how: json.dumps(
            value, **{"ensure_ascii": False, **how}
        )
        tokens = {key: value for key, value in config.items() if key.endswith("_token")}
        known = {key: x.get("content") if isinstance(x, dict) else x for key, x in tokens.items()}
        known |= {"raise_exception": _refuse, "strftime_now": _DAY.strftime}
        # These tags only mark what the assistant wrote, for training.
        source = re.sub(r"(?<={%)(-?\s*(end)?)generation(?=\s*-?%})", r"\1with", source)
        try:
            self._template = environment.from_string(source, known)
        except TemplateError as error:
            raise tokenizer.refusal(
                f"has a chat template that cannot be read: {error!s:.200}. Send plain texts."
            ) from None

    def text_of(self, record: Mapping[str, Any]) -> str:
        """Of a record with `messages`. Raises ValueError."""
        if not (record["messages"] and all(map(_is_message, record["messages"]))):
            raise ValueError("each message needs a 'role' and a 'content'")
        # Many templates pass over a role that they do not know.
        messages = [each | {"role": each["role"].strip().lower()} for each in record["messages"]]
        try:
            return self._template.render(
                messages=messages,
                tools=record.get("tools"),
                add_generation_prompt=messages[-1]["role"] != "assistant",
            )
        except (TemplateError, TypeError, ArithmeticError, RecursionError) as error:
            raise ValueError(str(error)) from None


def _is_message(item: Any) -> bool:
    match item:
        case {"role": str(), "content": str() | list()} | {"role": str(), "tool_calls": list()}:
            return True
    return False


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
