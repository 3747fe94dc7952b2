"""The log of the API and worker processes: one line an event, on standard error."""

import logging
import sys

import structlog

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
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    renderers: list[structlog.typing.Processor] = [
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        *(_AS_JSON if as_json else [text]),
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


def cause_of(error: BaseException) -> str:
    """For the operator: what lies beneath an error, on one line."""
    beneath = error.__cause__ or error
    # SQLAlchemy adds the statement, and obstore a dump after a blank line.
    text = str(getattr(beneath, "orig", beneath)).partition("\n\n")[0]
    return " ".join(text.split())[:_CAUSE_CHARACTERS] or type(beneath).__name__
