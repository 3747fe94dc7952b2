"""Reads a form as it arrives, and refuses a wrong field before its content is sent.

Starlette's reader would take any field, spool it into the system's temporary folder, which is
often in memory, and accept a body that was cut short.
"""

import difflib
import io
import json
import re
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import IO, TypeVar
from urllib.parse import parse_qsl

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from fusewright.app.problems import (
    InvalidFormError,
    MalformedBodyError,
    NotAFormError,
    TooLargeError,
)
from fusewright.optimizer.complaints import complaint
from fusewright.optimizer.options import Options
from fusewright.optimizer.unique_keys import unique_keys
from fusewright.store.errors import noticing_full_disk
from fusewright.store.settings import Settings

Model = TypeVar("Model", bound=BaseModel)

_MAX_TEXT_MB = 1
_NAME_CHARACTERS = 200


class FieldKind(Enum):
    FILE = auto()
    TEXT = auto()  # which may come as a file too
    DOCUMENT = auto()  # a file, which may come as text too


@dataclass(frozen=True)
class Part:
    field: str
    file_name: str | None
    content: IO[bytes]

    @property
    def size(self) -> int:
        return self.content.seek(0, io.SEEK_END)

    def text(self) -> str:
        self.content.seek(0)
        try:
            return self.content.read().decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise InvalidFormError(f"The field '{self.field}' must be UTF-8 text.") from None


Form = Mapping[str, Part]


@asynccontextmanager
async def read_form(
    request: Request, fields: Mapping[str, FieldKind], settings: Settings
) -> AsyncIterator[Form]:
    """The parts by field. Files have no name on disk, so not even a kill leaves one behind."""
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    with noticing_full_disk(), ExitStack() as files:
        parts = _Parts(fields, settings, files)
        if media_type == b"multipart/form-data":
            body = _limited(request, settings.max_upload_mb, "FUSEWRIGHT_MAX_UPLOAD_MB sets it")
            await _MultipartReader(parts).read(body, parameters.get(b"boundary"))
        elif media_type == b"application/x-www-form-urlencoded":
            # What HTTP clients send when a form holds no file.
            body = _limited(request, _MAX_TEXT_MB, "send files with curl's -F, not -d")
            text = b"".join([chunk async for chunk in body]).decode(errors="replace")
            for field, value in parse_qsl(text, keep_blank_values=True):
                parts.begin(field, None)
                parts.write(value.encode())
        else:
            raise NotAFormError(
                f"Send multipart/form-data, as `curl -F {next(iter(fields))}=@FILE` does."
            )
        yield parts.filled_in()


def size_of(form: Form) -> int:
    return sum(part.size for part in form.values())


async def read_json(request: Request, model: type[Model]) -> Model:
    """For a handler to call. FastAPI itself would read the body before the key is checked."""
    body = b"".join([chunk async for chunk in _limited(request, _MAX_TEXT_MB, "send less")])
    try:
        json.loads(body, object_pairs_hook=unique_keys)
        return model.model_validate_json(body)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc'])) or 'body'}: {complaint(each)}"
            for each in error.errors()
        )
        raise InvalidFormError(f"Invalid {'; '.join(problems):.500}.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidFormError(f"Invalid JSON body: {error}.") from None


class _Parts:
    def __init__(
        self, fields: Mapping[str, FieldKind], settings: Settings, files: ExitStack
    ) -> None:
        self._fields = fields
        self._settings = settings
        self._files = files
        self._parts: list[Part] = []

    def begin(self, field: str, file_name: str | None) -> None:
        if field not in self._fields:
            if "options" in self._fields and field in Options.model_fields:
                raise InvalidFormError(
                    f"'{field}' is an option, not a field. Send it as JSON in the field "
                    f"'options': -F 'options={{\"{field}\": ...}}'."
                )
            nearest = difflib.get_close_matches(field[:80], self._fields, n=1, cutoff=0)[0]
            raise InvalidFormError(
                f"Unknown field {field[:80]!r}; the nearest known one is '{nearest}'. "
                f"The fields are {', '.join(self._fields)}."
            )
        if any(part.field == field for part in self._parts):
            raise InvalidFormError(f"The field '{field}' was sent twice. Send it once.")
        content: IO[bytes] = io.BytesIO()
        if self._fields[field] != FieldKind.TEXT:
            spool = tempfile.TemporaryFile(dir=self._settings.scratch_dir)  # noqa: SIM115
            content = self._files.enter_context(spool)
        self._parts.append(Part(field, file_name, content))

    def write(self, data: bytes) -> None:
        part = self._parts[-1]
        kind = self._fields[part.field]
        if data and kind == FieldKind.FILE and part.file_name is None:
            raise InvalidFormError(
                f"The field '{part.field}' must be a file, not text. "
                f"With curl, put an @ before its name: -F {part.field}=@FILE."
            )
        part.content.write(data)
        if kind == FieldKind.TEXT and part.content.tell() > _MAX_TEXT_MB << 20:
            raise TooLargeError(f"The field '{part.field}' is over its limit of {_MAX_TEXT_MB} MB.")

    def filled_in(self) -> Form:
        """Browsers send a blank part for each field that was left alone."""
        return {part.field: part for part in self._parts if part.file_name or part.size}


class _MultipartReader:
    def __init__(self, parts: _Parts) -> None:
        self._parts = parts
        self._headers = bytearray()
        self._is_complete = False

    async def read(self, body: AsyncIterator[bytes], boundary: bytes | None) -> None:
        if not boundary:
            raise MalformedBodyError(
                "The Content-Type names no boundary. Leave that header to your HTTP client."
            )
        try:
            parser = self._parser(boundary)
            async for chunk in body:
                await run_in_threadpool(parser.write, chunk)
        except FormParserError as error:
            raise MalformedBodyError(f"The body is not valid multipart data: {error}.") from None
        if not self._is_complete:
            raise MalformedBodyError("The body ends before its last boundary. Send it again.")

    def _parser(self, boundary: bytes) -> MultipartParser:
        headers = self._headers
        return MultipartParser(
            boundary,
            {
                "on_part_begin": headers.clear,
                "on_header_field": lambda data, start, end: headers.extend(data[start:end]),
                "on_header_value": lambda data, start, end: headers.extend(data[start:end]),
                "on_header_end": lambda: headers.extend(b"\n"),
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._parts.write(data[start:end]),
                "on_end": self._end,
            },
        )

    def _begin_part(self) -> None:
        # The parser drops the colon between a header's name and its value.
        disposition = re.search(rb"^content-disposition(.*)", self._headers, re.I | re.M)
        _, parameters = parse_options_header(disposition and bytes(disposition[1]))
        if b"name" not in parameters:
            raise MalformedBodyError("A part of the body has no field name.")
        file_name = parameters.get(b"filename")
        self._parts.begin(
            parameters[b"name"].decode(errors="replace"),
            None if file_name is None else _base_name(file_name),
        )

    def _end(self) -> None:
        self._is_complete = True


async def _limited(request: Request, limit_mb: int, advice: str) -> AsyncIterator[bytes]:
    refusal = TooLargeError(f"The request is over the server's limit of {limit_mb} MB; {advice}.")
    if int(request.headers.get("content-length", 0)) > limit_mb << 20:
        raise refusal
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        if received > limit_mb << 20:
            raise refusal
        yield chunk


def _base_name(file_name: bytes) -> str:
    """Without folders or control characters. A long name keeps its end, where the suffix is."""
    name = re.split(r"[/\\]", file_name.decode(errors="replace"))[-1]
    # Browsers and curl send a quote so. They do not escape '%', so nothing else is decoded.
    name = name.replace("%22", '"')
    return "".join(filter(str.isprintable, name))[-_NAME_CHARACTERS:]
