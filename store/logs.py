"""The log of the API and worker processes: one line an event, on standard error."""

import logging
import sys
from typing import TextIO

import structlog

from fusewright.optimizer.text import printable, printable_traceback

_CAUSE_CHARACTERS = 600
_AS_JSON: list[structlog.typing.Processor] = [
    structlog.processors.format_exc_info,
    structlog.processors.JSONRenderer(),
]


def configure_logging(as_json: bool) -> None:
    """Give our own events and those of libraries one format."""
    stamps: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ"),
    ]
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    # Not Rich's tracebacks: they print local variables, which may hold passwords.
    text = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=_write_traceback
    )
    renderers: list[structlog.typing.Processor] = [
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        *(_AS_JSON if as_json else [_on_one_line, text]),
    ]
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=renderers, foreign_pre_chain=stamps)
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # httpx would log each webhook's URL, which often holds a secret.
    for chatty in ("alembic", "celery", "httpx", "kombu", "uvicorn.error"):
        logging.getLogger(chatty).setLevel(logging.WARNING)


def _on_one_line(
    _logger: object, _level: str, event: structlog.typing.EventDict
) -> structlog.typing.EventDict:
    """A request's path, or a name that a library quotes, must not start a line of its own."""
    return {key: printable(each) if isinstance(each, str) else each for key, each in event.items()}


def _write_traceback(stream: TextIO, exc_info: structlog.typing.ExcInfo) -> None:
    stream.write(f"\n{printable_traceback(exc_info[1])}")


def cause_of(error: BaseException) -> str:
    """For the operator: what lies beneath an error, on one line."""
    beneath = error.__cause__ or error
    # SQLAlchemy adds the statement, and obstore a dump after a blank line.
    text = str(getattr(beneath, "orig", beneath)).partition("\n\n")[0]
    return " ".join(text.split())[:_CAUSE_CHARACTERS] or type(beneath).__name__
